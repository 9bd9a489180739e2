"""Results under the names that SuperBench writes today."""

import json

import pytest

from pytest_gpuaccept.model.names import contract, spellings

COPIES = {f"mem-bw/h2d_bw:{gpu}": 25.9 for gpu in range(8)}
PORTS = {f"ib-loopback/ib_write_bw_8388608:{port}": 24.8 for port in range(8)}
OUR_PORTS = {f"ib-loopback/IB_write_8388608_Avg_{port}:0": 23650 for port in range(8)}
GPT2_SMALL = "gpt_models/pytorch-gpt2-small/fp16_train_throughput"


def fleet(shell, healthy, **changed):
    nodes = [{"node": f"n{n}", **COPIES, **healthy, **changed.get(f"n{n}", {})} for n in range(6)]
    return shell.jsonl(*nodes)


def with_ranks(name):
    stem, _, rank = name.rpartition(":")
    return [f"{stem}:{n}" for n in range(8)] if rank.isdigit() else [name]


@pytest.mark.parametrize(
    ("name", "healthy", "bad", "part", "action"),
    [
        ("ib-loopback/ib_write_bw_8388608:3", 24.8, 12, "ib3", "reseat"),
        ("ib-loopback/ib_read_bw_8388608:3", 24.8, 12, "ib3", "reseat"),
        ("monitor/gpu_uncorrected_ecc:5", 0, 4, "gpu5", "reset"),
        ("monitor/gpu_temperature:5", 60, 88, "gpu5", "reseat"),
        ("monitor/gpu_power_limit:5", 400, 250, "gpu5", "fix_configuration"),
        ("gpu-burn/gpu_6_pass", 1, 0, "gpu6", "replace"),
        ("gpu-burn/abort", 0, 1, "node", "rerun"),
        ("gpu-copy-bw:perf/cpu_to_gpu2_by_dma_under_numa0_bw", 25, 12, "gpu2", "reseat"),
        ("gpu-copy-bw:perf/gpu2_to_gpu2_by_sm_bw", 600, 300, "gpu2", "reset"),
        ("matmul/nosharding_time:4", 35, 70, "gpu4", "reset"),
        ("mem-bw/1/d2h_bw:4", 26, 13, "gpu4", "reseat"),
        ("nccl-bw:default/allreduce_8589934592_busbw", 235, 120, "node", "reboot"),
        ("rccl-bw/allreduce_8589934592_busbw", 235, 120, "node", "reboot"),
        ("cpu-memory-bw-latency/mem_latency_matrix_numa_1_0_lat", 130, 260, "numa1", "reseat"),
        ("disk-benchmark/nvme0n1_rand_read_read_lat_ns_99.9", 9e4, 9e5, "node", "replace"),
    ],
)
def test_a_bad_value_names_its_part_and_what_to_do(shell, name, healthy, bad, part, action):
    results = fleet(shell, dict.fromkeys(with_ranks(name), healthy), n2={name: bad})
    ran = shell.offline("diagnose", results, "--outliers")
    assert (ran.status, list(ran.rejected), ran.actions) == (1, ["n2"], [action]), ran
    assert ran.causes[0].startswith(f"cause: n2 {part}:".replace(" node", "")), ran


def test_a_cool_gpu_its_power_draw_and_a_setting_are_no_faults_and_corrected_errors_warn(shell):
    odd = {"monitor/gpu_temperature:0": 35, "monitor/gpu_power:0": 90, "gpu-burn/time": 60}
    usual = {name: value * 2 for name, value in odd.items()} | {"monitor/gpu_corrected_ecc:0": 0}
    results = fleet(shell, usual, n2=odd | {"monitor/gpu_corrected_ecc:0": 3})
    ran = shell.offline("diagnose", results, "--outliers")
    (warning,) = ran.warnings
    assert (ran.status, warning.startswith("warning: n2 gpu0: "), "3 corrected errors" in warning) == (
        0,
        True,
        True,
    )


def test_errors_that_every_node_has_still_reject_but_not_under_a_sites_superbench_rules(shell):
    results = fleet(shell, {"monitor/gpu_uncorrected_ecc:0": 2})
    assert len(shell.offline("diagnose", results, "--outliers").rejected) == 6
    rule = "{function: variance, criteria: 'lambda x:x<-0.05', categories: Mem, metrics: mem-bw/h2d_bw}"
    shell.write("r.yaml", f"superbench: {{rules: {{r: {rule}}}}}")
    shell.write("b.json", '{"mem-bw/h2d_bw": 25.9}')
    assert shell.offline("diagnose", results, "--gpu-rules=r.yaml", "--gpu-baseline=b.json").status == 0


def test_the_present_rdma_name_is_in_decimal_gigabytes():
    ours, scale = contract("ib-loopback/ib_write_bw_8388608:3")
    assert (ours, 200 / 8 / scale) == ("ib-loopback/IB_write_8388608_Avg_3:0", pytest.approx(23841.86))
    assert dict(spellings(ours))["ib-loopback/ib_write_bw_8388608:3"] == scale


@pytest.mark.parametrize("learned", [True, False])
def test_one_figure_under_the_present_name_judges_every_port_under_ours(shell, learned):
    if learned:
        assert shell.offline("baseline", fleet(shell, PORTS), "--output=b.yaml").status == 0
        assert "replay_only" not in (shell.folder / "b.yaml").read_text()
        judged_by = ["--gpu-baseline=b.yaml"]
    else:
        rule = "{function: variance, criteria: 'lambda x:x<-0.05', categories: RDMA, metrics: 'ib-loopback/ib_write_bw_8388608:'}"
        shell.write("r.yaml", f"superbench: {{rules: {{r: {rule}}}}}")
        shell.write("b.json", json.dumps({"ib-loopback/ib_write_bw_8388608": 24.8}))
        judged_by = ["--gpu-rules=r.yaml", "--gpu-baseline=b.json"]
    slow = {"ib-loopback/IB_write_8388608_Avg_5:0": 21000}
    ran = shell.offline("diagnose", fleet(shell, OUR_PORTS, n1=slow), *judged_by)
    assert (list(ran.rejected), ran.causes[0].startswith("cause: n1 ib5")) == (["n1"], True), ran


@pytest.mark.parametrize("baseline", ["a100", "site.yaml"])
def test_a_model_that_we_lack_is_no_usage_error_and_stands_in_for_none_of_ours(shell, baseline):
    shell.write("site.yaml", "format: 1\nextends: a100")
    ran = shell.offline("diagnose", fleet(shell, {GPT2_SMALL: 150}), f"--gpu-baseline={baseline}")
    assert (ran.status, "gpt2-small" in ran.rejected["n0"]) == (1, False), ran
    assert "pytorch-gpt2-large_untested" in ran.rejected["n0"]


def test_a_single_gpus_results_have_no_ranks_and_are_judged_all_the_same(shell):
    results = shell.jsonl({"node": "n", "mem-bw/h2d_bw": 12, "mem-bw/d2d_bw": 1300})
    ran = shell.offline("diagnose", results, "--gpu-baseline=a100")
    assert "mem-bw/h2d_bw(B/L: 25.9000 VAL: 12.0000" in ran.details, ran
    assert any(line.startswith("cause: gpu0") and line.endswith("[reseat]") for line in ran.causes), ran


def test_a_sites_own_rule_on_it_still_needs_a_figure(shell):
    rule = f"{{function: variance, criteria: 'lambda x:x<-0.1', categories: Model, metrics: {GPT2_SMALL}}}"
    shell.write("site.yaml", f"format: 1\nextends: a100\nrules: {{ours: {rule}}}")
    ran = shell.offline("diagnose", fleet(shell, {GPT2_SMALL: 150}), "--gpu-baseline=site.yaml")
    assert (ran.status, "the rule 'ours' needs a figure" in ran.output) == (4, True), ran


@pytest.mark.parametrize(
    ("metric", "first", "status"), [("event", 1.33, 0), ("wall", 1.33, 0), ("event", 1.7, 4)]
)
def test_one_reference_node_may_jitter_as_far_as_the_shipped_sibling_rule_allows(
    shell, metric, first, status
):
    times = {f"kernel-launch/{metric}_time:{gpu}": 0.0064 * (1 if gpu else first) for gpu in range(8)}
    assert shell.offline("baseline", shell.jsonl({"node": "n", **times}), "--output=b.yaml").status == status
