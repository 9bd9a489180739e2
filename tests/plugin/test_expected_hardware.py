import pytest
from simulated.node import T4, pci, uuid

QUICK = ("--gpu-baseline=a100.yaml", "--gpu-level=quick")


@pytest.mark.parametrize("extra", [[], ["-k", "memory"], ["-n", "2"], ["--gpu-baseline=auto"]])
def test_no_gpu_is_a_rejection_whatever_is_selected(node, shell, extra):
    node.system(init="!9")
    ran = shell.gate(*QUICK, *extra)
    assert (ran.status, ran.accepted) == (1, False)
    assert "Setup" in ran.categories
    for words in ("expected ", "found no GPU", "Driver Not Loaded", "PCI bus has 8", "cpu.yaml"):
        assert words in ran.output


def test_another_model(bare_node, shell):
    bare_node.build(2, T4)
    ran = shell.gate(*QUICK)
    assert (ran.status, ran.categories, bare_node.ran()) == (1, "Inventory", [])
    assert "expected A100 SXM 40 GB or" in ran.details
    assert "found 2 x Tesla T4" in ran.details


@pytest.mark.parametrize(("count", "extra", "status"), [(7, [], 1), (4, [], 0), (4, ["--gpu-count=8"], 1)])
def test_the_count(bare_node, shell, count, extra, status):
    bare_node.build(count)
    ran = shell.gate(*QUICK, *extra)
    assert (ran.status, f"but found {count}" in ran.details) == (status, bool(status))


@pytest.mark.parametrize("how", ["unlisted", "lost", "off the bus"])
def test_a_lost_gpu_is_named_and_the_rest_are_measured(node, shell, how):
    if how == "lost":
        node.gpu(5, handle="!15")
    else:
        node.listed({*range(8)} - {5})
    if how == "off the bus":
        node.write(".dockerenv", "")
        node.write(f"sys/bus/pci/devices/{pci(5)}/config", b"\xff" * 64)
    ran = shell.gate(*QUICK)
    assert (ran.status, ran.categories) == (1, "Inventory")
    assert ran.details.startswith(f"gpu5(lost at PCI {pci(5)}")
    assert ran.row["mem-bw/H2D_Mem_BW:7"] > 0


@pytest.mark.parametrize("mask", ["3,1", f"{uuid(3)},{uuid(1)[:12]}", "1,3,-1,4", "container"])
def test_hidden_gpus_are_untested_unless_the_count_says_that_these_are_all(node, shell, mask):
    if mask == "container":
        node.listed([1, 3])
        node.write(".dockerenv", "")
    else:
        shell.env["CUDA_VISIBLE_DEVICES"] = mask
    ran = shell.gate(*QUICK)
    assert (ran.status, ran.categories) == (1, "Untested")
    assert ran.last_line.startswith("INCOMPLETE")
    assert {target for _, target in node.ran() if "gpu" in target} == {"gpu1", "gpu3"}
    assert shell.gate(*QUICK, "--gpu-count=2").accepted


def test_an_empty_mask(node, shell):
    shell.env["CUDA_VISIBLE_DEVICES"] = ""
    ran = shell.gate(*QUICK)
    assert ran.status == 1
    assert "CUDA_VISIBLE_DEVICES= hides every GPU" in ran.details


def test_mig_on_one_gpu_is_that_gpus_setup(node, shell):
    node.gpu(2, mig="1 1")
    ran = shell.gate(*QUICK)
    assert (ran.categories, ran.row["diagnosis/issue_num"]) == ("Setup", 1)
    assert ran.details.startswith("gpu2(MIG is on")


def test_some_devices_by_number_and_uuid(node, shell):
    ran = shell.gate(*QUICK, f"--gpu-devices=0,{uuid(3)}")
    assert (ran.status, ran.categories) == (0, "Untested")
    assert {target for _, target in node.ran()} == {"gpu0", "gpu3"}
    assert "names 9 which is not here" in shell.gate(*QUICK, "--gpu-devices=9").details


@pytest.mark.end_to_end
def test_a_driver_that_hangs_is_a_rejection(node, shell):
    node.system(init="hang")
    node.write("discovery_seconds", 1)
    ran = shell.gate(*QUICK)
    assert (ran.status, ran.categories) == (1, "FailedTest")
    assert "no answer within 1 s" in ran.details


@pytest.mark.end_to_end
def test_gpus_that_cuda_cannot_use_are_a_setup_finding(bare_node, shell):
    """The workloads are the real ones here, and CUDA has never heard of these GPUs."""
    bare_node.build(1)
    shell.env["PYTEST_ADDOPTS"] = shell.env["PYTEST_ADDOPTS"].replace("-p simulated.plugin", "")
    ran = shell.gate(*QUICK, "-k", "launch")
    assert (ran.status, ran.categories) == (1, "Setup,Untested")
    assert "is a CPU build" in ran.details or "CUDA cannot start" in ran.details


def test_every_gpu_lost(node, shell):
    node.listed([])
    ran = shell.gate()
    assert ran.status == 1
    assert f"gpu7(lost at PCI {pci(7)}" in ran.details


def test_asking_for_a_hidden_gpu(node, shell):
    shell.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    ran = shell.gate(*QUICK, "--gpu-devices=3")
    assert ran.status == 1
    assert "gpu3(it is asked for but hidden" in ran.details
