import pytest

QUICK = ("--gpu-baseline=a100.yaml", "--gpu-level=quick")


@pytest.fixture
def node(bare_node):
    """Four GPUs show all that is tested here, in half the time."""
    return bare_node.build(4)


def test_a_passing_subset_with_no_full_result_exits_0_but_is_incomplete(node, shell):
    ran = shell.gate(*QUICK, "-k", "memory")
    assert (ran.status, ran.accepted, ran.categories) == (0, False, "Untested")
    assert ran.last_line.startswith("INCOMPLETE ")
    assert "tensor_core_untested" in ran.details
    assert {benchmark for benchmark, _ in node.ran()} == {
        "mem-bw",
        "memory-integrity",
        "cpu-memory-bw-latency",
    }


def test_subsets_add_up_to_an_acceptance(node, shell):
    shell.gate(*QUICK, "-k", "memory")
    assert shell.gate(*QUICK, "-k", "not memory").accepted


def test_a_rule_alone_measures_just_what_it_needs(node, shell):
    shell.gate(*QUICK, "-k", "gpu3-memory_host_copy")
    assert node.ran() == [("mem-bw", "gpu3")]
    shell.gate(*QUICK, "-k", "gpu3-memory_siblings")
    assert sorted(node.ran()[1:]) == [("mem-bw", f"gpu{gpu}") for gpu in range(4)]


def test_a_rerun_replaces_its_part_and_other_failures_stand(node, shell):
    node.during("mem-bw", "gpu3", scale={"H2D_Mem_BW": 0.5})
    node.during("gemm-flops/FP32", "gpu1", scale={"FP32": 0.5})
    assert shell.gate(*QUICK).categories == "GFLOPS,Mem"
    node.mend()
    ran = shell.gate(*QUICK, "-k", "memory")
    assert (ran.status, ran.categories) == (1, "GFLOPS")
    assert "GFLOPS: gpu1: FP32 products" in ran.output
    assert shell.gate(*QUICK, "--gpu-devices=1").accepted


def test_corruption_stands_through_a_subset_and_a_full_run(node, shell):
    node.during(
        "mem-bw", "gpu3", fault={"reason": "the copy differs", "category": "Corruption", "corruption": True}
    )
    shell.gate(*QUICK)
    node.mend()
    assert "the copy differs" in shell.gate(*QUICK, "-k", "memory").details
    assert "the copy differs" in shell.gate(*QUICK).details


@pytest.mark.parametrize("change", ["boot", "driver", "devices", "baseline", "level"])
def test_an_old_record_does_not_vouch_for_a_changed_node(node, shell, change):
    shell.gate(*QUICK)
    shell.write("site.yaml", "format: 1\nextends: a100\nfigures: {mem-bw/H2D_Mem_BW: 25}\n")
    if change == "boot":
        node.write("proc/sys/kernel/random/boot_id", "boot-2")
    elif change == "driver":
        node.system(driver="560.1")
    elif change == "devices":
        node.gpu(2, uuid="GPU-ffff")
    extra = {"baseline": ["--gpu-baseline=site.yaml"], "level": ["--gpu-level=standard"]}.get(change, [])
    ran = shell.gate(*QUICK, *extra, "-k", "memory")
    assert ran.last_line.startswith("INCOMPLETE ")
    assert f"the {change} changed" in ran.output


def test_an_unreadable_record_stops_a_subset_and_is_kept(node, shell):
    shell.write("diagnosis_summary.run.json", "{")
    ran = shell.gate(*QUICK, "-k", "memory")
    assert (ran.status, ran.accepted, node.ran()) == (4, False, [])
    assert "diagnosis_summary.run.json: not a run record" in ran.output
    assert "a whole run replaces it" in ran.output
    assert (shell.folder / "diagnosis_summary.run.json").read_text() == "{"


@pytest.mark.parametrize("extra", [[], ["-n", "2"]])
def test_nothing_selected(node, shell, extra):
    shell.gate(*QUICK)
    ran = shell.gate(*QUICK, "-k", "nosuchthing", *extra)
    assert (ran.status, ran.accepted) == (5, False)


@pytest.mark.parametrize(("condition", "status"), [("True", 5), ("'gpu2' in item.name", 1)])
def test_skipped_items_never_accept(node, shell, condition, status):
    shell.write(
        "skipper.py",
        "import pytest\ndef pytest_collection_modifyitems(items):\n"
        f"    [item.add_marker(pytest.mark.skip) for item in items if {condition}]\n",
    )
    ran = shell.gate(*QUICK, "-p", "skipper")
    assert (ran.status, ran.accepted) == (status, False)


@pytest.mark.parametrize("extra", [[], ["-n", "2"]])
def test_x_is_a_rejection_and_not_an_interrupt(node, shell, extra):
    node.during("kernel-launch", "gpu0", scale={"event_overhead": 100})
    ran = shell.gate(*QUICK, "-x", *extra)
    assert ran.status == 1
    assert "KernelLaunch" in ran.categories
    assert "FailedTest" not in ran.categories


def test_corruption_outlives_a_subset_that_starts_a_new_record(node, shell):
    node.during(
        "mem-bw", "gpu3", fault={"reason": "the copy differs", "category": "Corruption", "corruption": True}
    )
    shell.gate(*QUICK)
    node.mend()
    shell.gate("-k", "test_launch")
    assert "the copy differs" in shell.gate(*QUICK, "-k", "not inventory").details


def test_a_health_run_does_not_clear_corruption_but_a_new_card_does(node, shell):
    node.during(
        "mem-bw", "gpu3", fault={"reason": "the copy differs", "category": "Corruption", "corruption": True}
    )
    shell.gate(*QUICK)
    assert shell.gate("--gpu-level=health").categories == "Corruption"
    node.gpu(3, uuid="GPU-ffff")
    assert shell.gate("--gpu-level=health").accepted


def test_a_subset_sees_an_error_of_the_host_under_its_load(bare_node, shell):
    counter = "sys/devices/system/edac/mc/mc0/ue_count"
    bare_node.build(1).write(counter, 0)
    assert shell.gate("--gpu-level=quick").accepted
    bare_node.during("mem-bw", "gpu0", write={counter: 1})
    assert shell.gate("--gpu-level=quick", "-k", "mem-bw").categories == "Host"


def test_a_subset_that_only_the_environment_asks_for_does_not_pass(bare_node, shell):
    bare_node.build(1)
    shell.env["PYTEST_ADDOPTS"] += " -k inventory"
    ran = shell.gpuaccept("run", *QUICK)
    assert (ran.status, ran.last_line.split()[0], "PYTEST_ADDOPTS" in ran.warnings[-1]) == (
        1,
        "INCOMPLETE",
        True,
    )
    assert shell.gpuaccept("run", *QUICK, "-k", "inventory").status == 0
