import pytest
import yaml
from simulated.fleets import noisy_fleet
from support import EXAMPLE

COPY = "mem-bw/H2D_Mem_BW"
SMALL = {f"{COPY}:{n}": 25.0 for n in range(8)} | {"pytorch-matmul/nosharding": 35.0, "mem-bw/return_code": 0}


def fleet(shell, healthy, count, name="results.jsonl", **how):
    nodes = list(noisy_fleet(healthy, count, **how))
    shell.jsonl(*(node for node, _ in nodes), name=name)
    return {node["node"] for node, fault in nodes if fault}


def learn(shell, *words):
    ran = shell.offline("baseline", *(words or ["results.jsonl"]), "--output=learned.yaml")
    assert ran.status == 0, ran
    text = (shell.folder / "learned.yaml").read_text()
    return ran, text, {name: figure["value"] for name, figure in yaml.safe_load(text)["figures"].items()}


def rejected(shell, results="results.jsonl"):
    ran = shell.offline("diagnose", results, "--gpu-baseline=learned.yaml")
    assert ran.status in (0, 1), ran
    return set(ran.rejected)


@pytest.mark.parametrize(("seed", "metric"), [(0, None), (1, None), (2, "nccl-bw/allreduce_8_time:0")])
def test_every_bad_node_of_200_is_rejected_and_listed(shell, contract_node, seed, metric):
    bad = fleet(shell, contract_node, 200, seed=seed, metric=metric)
    ran, text, _ = learn(shell)
    found = rejected(shell)
    assert (len(bad), bad - found) == (20, set())
    assert len(found - bad) <= 1
    assert all(f"# - {node}: " in text and f"left out: {node}" in ran.output for node in bad)
    assert "Two groups" not in text
    unseen = fleet(shell, contract_node, 200, "next.jsonl", seed=seed + 100)
    assert len(rejected(shell, "next.jsonl") ^ unseen) <= 1


def test_the_centres_are_superbenchs(shell, data):
    _, _, figures = learn(shell, data / "superbench" / "test_generate_baseline_results.jsonl")
    theirs = {"event_time": 0.0055, "wall_time": 0.009, "d2h_bw": 26.22, "h2d_bw": 26.07}
    assert {name.partition("/")[2]: value for name, value in figures.items()} == pytest.approx(theirs, 0.02)


def test_one_good_node_is_enough_and_faster_never_fails(shell, contract_node):
    shell.jsonl(contract_node)
    ran, _, figures = learn(shell)
    assert "fewer than 5 nodes" in ran.output
    assert "nccl-bw/allreduce_8_time" not in figures
    near, far = sorted(figures[f"gpu-sm-copy-bw/dtoh:{rank}"] for rank in range(32))[::-31]
    assert near > 2 * far
    slow = {**contract_node, "node": "slow", "gemm-flops/FP32:2": contract_node["gemm-flops/FP32:2"] * 0.85}
    fast = {**contract_node, "node": "fast", "lstm_models/pytorch-lstm/steptime_train_float16": 1.0}
    assert rejected(shell, shell.jsonl(contract_node, slow, fast)) == {"slow"}


def test_one_bad_node_teaches_nothing(shell):
    ran = shell.offline("baseline", shell.jsonl({"node": "n", **SMALL, f"{COPY}:3": 12}), "--output=b.yaml")
    assert (ran.status, (shell.folder / "b.yaml").exists()) == (4, False)
    assert "no healthy node is left" in ran.output


def test_two_groups_are_told_and_the_slower_is_not_the_standard(shell):
    slow = fleet(shell, SMALL, 50, bad_share=0.5, worse=0.3, metric="pytorch-matmul/nosharding")
    ran, text, figures = learn(shell)
    assert "Two groups" in ran.output
    assert "Two groups" in text
    assert figures["pytorch-matmul/nosharding"] == pytest.approx(35, 0.01)
    assert rejected(shell) == slow


@pytest.mark.parametrize("speeds", [(25.6, 25.5, 13, 13.1), (25, 25, 25, *[13] * 7), (230, 0, 0)])
def test_slow_nodes_are_outliers_however_many(shell, speeds):
    nodes = [{"node": str(n), f"{COPY}:0": speed} for n, speed in enumerate(speeds)]
    ran = shell.offline("diagnose", shell.jsonl(*nodes), "--outliers")
    assert set(ran.rejected) == {str(n) for n, speed in enumerate(speeds) if speed < 20}


def test_a_node_recorded_as_rejected_teaches_only_if_asked(shell):
    said = {"diagnosis/accept": False, "diagnosis/issue_details": f"{COPY}:0(VAL: 25 Rule:lambda x:x<30)"}
    results = shell.jsonl({"index": "n", "diagnosis/category": "Mem", **said, **SMALL})
    assert "give --keep-rejected" in shell.offline("baseline", results, "--output=b.yaml").output
    learn(shell, results, "--keep-rejected")
    assert rejected(shell) == set()
    shell.write("learned.yaml", "format: 1  # an operator's")
    assert shell.offline("baseline", results, "--keep-rejected", "--output=learned.yaml").status == 4


def test_a_noisy_metric_is_told_and_gets_a_wide_limit(shell):
    fleet(shell, {"pytorch-matmul/nosharding": 35.0}, 100, noise=0.12, bad_share=0)
    ran, _, _ = learn(shell)
    assert "Too noisy" in ran.output
    assert "Two groups" not in ran.output
    assert rejected(shell) == set()
    assert rejected(shell, shell.jsonl({"node": "n", "pytorch-matmul/nosharding": 75})) == {"n"}


def test_failed_and_incomplete_nodes_are_left_out_and_so_are_those_that_given_rules_reject(shell):
    nodes = [{"node": f"n{n}", **SMALL} for n in range(8)]
    nodes[0]["mem-bw/return_code"], nodes[1][f"{COPY}:7"], nodes[2][f"{COPY}:0"] = 1, None, 24
    rule = f"{{function: variance, criteria: 'lambda x:x<-0.02', categories: Mem, metrics: {COPY}}}"
    shell.write("r.yaml", f"rules: {{r: {rule}}}")
    ran, _, figures = learn(shell, shell.jsonl(*nodes), "--gpu-rules=r.yaml")
    assert [line.split()[2] for line in ran.output.splitlines() if "left out:" in line] == [
        "n0:",
        "n1:",
        "n2:",
    ]
    assert figures[COPY] == 25


def test_a_baseline_learned_from_a_run_gates_the_next_and_keeps_the_health_rules(shell, node):
    node.infiniband(8)
    assert shell.gate("--gpu-level=quick").accepted
    _, text, _ = learn(shell, "diagnosis_summary.json")
    assert "extends: 'a100.yaml'" in text
    assert "confirmed: true" in text
    assert len(yaml.safe_load(text)["hardware"]["rdma_ports"][0]["ports"]) == 8
    node.gpu(1, remapped="0 0 0 1")
    node.during("mem-bw", "gpu3", scale={"D2D_Mem_BW": 0.85})
    ran = shell.gate("--gpu-level=quick", "--gpu-baseline=learned.yaml")
    assert (ran.status, ran.categories) == (1, "ECC,Mem")
    assert "test_rule[gpu3-learned_memory_1]" in ran.output


def test_a_sites_settings_and_figures_are_kept_or_learning_is_refused(shell, bare_node):
    node = bare_node.build(2)
    settings = "figures: {mem-bw/H2D_Mem_BW: 28}\nworkloads:\n  gpu-inventory: {min_driver: 550}"
    shell.write("site.yaml", f"format: 1\nextends: a100\n{settings}")
    assert shell.gate("--gpu-level=quick", "--gpu-baseline=site.yaml").accepted
    (shell.folder / "site.yaml").rename(shell.folder / "moved.yaml")
    refused = shell.offline("baseline", "diagnosis_summary.json", "--output=learned.yaml")
    assert (refused.status, "(site.yaml)" in refused.output, "--extends" in refused.output) == (4, True, True)
    (shell.folder / "moved.yaml").rename(shell.folder / "site.yaml")
    learn(shell, "diagnosis_summary.json")
    assert shell.gate("--gpu-level=quick", "--gpu-baseline=learned.yaml").accepted
    assert "extends: 'site.yaml'" in learn(shell, "diagnosis_summary.json")[1]
    node.system(driver="535.1")
    node.reads({"H2D_Mem_BW": 24.5})
    assert shell.gate("--gpu-level=quick", "--gpu-baseline=learned.yaml").categories == "Mem,Setup"


def test_another_tools_metrics_are_judged_in_a_replay_and_do_not_stop_a_live_run(shell, node, data):
    results = data / "fleet-figures" / "v100" / "results-summary-v100.json"
    _, text, _ = learn(shell, results, "--extends=gpu")
    assert rejected(shell, results) == set()
    shell.jsonl({"node": "n", **SMALL, "cublas-function/sgemm_time": 5})
    _, text, _ = learn(shell)
    assert "replay_only: true" in text
    for value in (6, None):
        assert rejected(shell, shell.jsonl({"node": "n", **SMALL, "cublas-function/sgemm_time": value})) == {
            "n"
        }
    assert rejected(shell, shell.jsonl({"node": "n", **SMALL})) == {"n"}
    assert shell.gate("--gpu-level=health", "--gpu-baseline=learned.yaml").accepted


def test_a_nodes_name_cannot_write_the_baseline(shell):
    name = "x\nrules: {}\u2028format: 2"
    nodes = [{"node": n, **SMALL} for n in "abcde"] + [{"node": name, **SMALL, "mem-bw/return_code": 1}]
    learn(shell, shell.jsonl(*nodes))
    assert rejected(shell) == {name}


class TestWithoutABaseline:
    def test_outliers_against_the_fleet(self, shell, contract_node):
        bad = fleet(shell, contract_node, 60)
        ran = shell.offline("diagnose", "results.jsonl", "--outliers")
        assert (ran.status, set(ran.rejected)) == (1, bad)
        assert "the fleet's centre" in ran.output

    def test_a_fleet_that_is_slow_alike_is_still_held_to_a_given_baseline(self, shell):
        fleet(shell, SMALL, 10, bad_share=0)
        shell.write(
            "b.yaml", f"format: 1\nextends: a100\nreplay_needs: memory_host_copy\nfigures: {{{COPY}: 30}}"
        )
        assert shell.offline("diagnose", "results.jsonl", "--outliers").status == 0
        ran = shell.offline("diagnose", "results.jsonl", "--outliers", "--gpu-baseline=b.yaml")
        assert all(f"{COPY}:0(B/L: 30" in details for details in ran.rejected.values())
        assert len(ran.rejected) == 10

    def test_two_nodes_are_no_fleet(self, shell):
        fleet(shell, SMALL, 2)
        assert shell.offline("diagnose", "results.jsonl", "--outliers").status == 4

    def test_a_node_against_its_own_past(self, shell):
        half = {name: value / 2 if COPY in name else value for name, value in SMALL.items()}
        before = {"same": half, "worse": SMALL, "better": half, "lost": SMALL}
        now = {**before, "better": SMALL, "new": SMALL, "lost": {**SMALL, "pytorch-matmul/nosharding": None}}
        now["worse"] = {**SMALL, "pytorch-matmul/nosharding": 39.2}
        shell.jsonl(*({"node": node, **metrics} for node, metrics in before.items()), name="old.jsonl")
        results = shell.jsonl(*({"node": node, **metrics} for node, metrics in now.items()))
        ran = shell.offline("diagnose", results, "--previous=old.jsonl")
        assert set(ran.rejected) == {"worse", "lost", "new"}
        assert "B/L: 35.0000 VAL: 39.2000 VAR: 12.00%" in ran.rejected["worse"]
        assert (
            "worse"
            not in shell.offline("diagnose", results, "--previous=old.jsonl", "--tolerance=15%").rejected
        )


@pytest.mark.parametrize("edit", [("", ""), ("\n", "\r\n"), ("format: 1", "format: 1  # ours")])
def test_learning_again_never_replaces_an_edit(shell, edit):
    words = ("baseline", EXAMPLE, "--output=b.yaml")
    assert shell.offline(*words).status == 0
    path = shell.folder / "b.yaml"
    path.write_bytes(edited := path.read_text().replace(*edit).encode())
    ran = shell.offline(*words)
    assert (ran.status, "may have been edited" in ran.output) == (
        (4, True) if "ours" in edit[1] else (0, False)
    )
    assert ran.status == 0 or path.read_bytes() == edited
