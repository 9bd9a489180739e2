"""Logs of nccl-tests on pairs and on many nodes, and summaries of them."""

import re
from itertools import combinations

import pytest
from nccl_logs import log

PORTS = f"""format: 1
extends: h100.yaml
hardware:
  rdma_ports:
    - {{ports: [{", ".join(f"mlx5_{n}" for n in range(8))}], gbps: 400}}
"""
HEADINGS = "file,test,N,G,nodes,minBytes,maxBytes,avg_bus_bw_GBs,peak_busbw_GBs\n"


@pytest.fixture
def real(data):
    return data / "measured" / "h100-cluster"


@pytest.fixture(params=["alone", "ports"])
def baseline(request, shell):
    shell.write("site.yaml", PORTS)
    return ["--gpu-baseline", "site.yaml"] if request.param == "ports" else []


def pair(first, second, busbw=48.0, **more):
    return log(busbw=busbw, gpus=2, host=first, **more).replace(f"{first} device  1", f"{second} device  0")


def failed(ran):
    return {row["index"] for row in ran.rows if row["diagnosis/category"] != "Untested"}


@pytest.mark.parametrize(
    "folders", [["ten-nodes"], ["pairs-uniform"], ["one-node", "ten-nodes", "pairs-uniform"]]
)
def test_the_real_cluster_is_within_limits(shell, real, baseline, folders):
    ran = shell.offline("diagnose", *(real / name for name in folders), *baseline)
    assert (ran.status, failed(ran)) == (0, set())
    assert not any(row["diagnosis/accept"] for row in ran.rows)
    assert "Cluster: within limits" in ran.last_line
    assert ("do not give the ports" in ran.output) == (not baseline)


def test_a_real_node_that_is_slowed_is_named(shell, real, baseline):
    text = (real / "pairs-uniform" / "summary.csv").read_text()
    shell.write(
        "in.csv", re.sub(r"(?m)^(.*-007.*,)(.+)$", lambda row: f"{row[1]}{float(row[2]) * 0.6}", text)
    )
    ran = shell.offline("diagnose", "in.csv", *baseline)
    assert (ran.status, failed(ran)) == (1, {"cnode3-007"})


@pytest.mark.parametrize(
    "spoilt", [lambda a, b: pair(a, b, 24), lambda a, b: pair(a, b).partition("# Out")[0]]
)
def test_a_node_whose_logs_are_slow_or_cut_is_named(shell, spoilt):
    for a, b in combinations(["n1", "n2", "n3", "n4"], 2):
        shell.write(f"in/{a}-{b}.log", (spoilt if "n2" in (a, b) else pair)(a, b))
    ran = shell.offline("diagnose", "in")
    assert (ran.status, failed(ran)) == (1, {"n2"})


def test_a_lone_slow_log_never_passes(shell, baseline):
    shell.write("a.log", pair("n1", "n2", 24))
    assert shell.offline("diagnose", "a.log", *baseline).status == (1 if baseline else 5)


@pytest.mark.parametrize("text", [pair("n1", "n2", wrong=3), pair("n1", "n2").partition("# Out")[0]])
def test_a_lone_failed_log_rejects(shell, text):
    shell.write("a.log", text)
    assert shell.offline("diagnose", "a.log").status == 1


@pytest.mark.parametrize(("gbps", "status"), [(200, 0), (400, 1)])
def test_nccl_s_own_lines_give_the_ports(shell, gbps, status):
    said = "".join(
        f"{host}:7:9 [0] NCCL INFO NET/IB : Made virtual device [0] name=mlx5_0 speed={gbps}000 ndevs=1\n"
        for host in ("n1", "n2")
    )
    shell.write("a.log", pair("n1", "n2", 24).replace("#   size", f"{said}#   size"))
    assert shell.offline("diagnose", "a.log").status == status


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ('a,alltoall_perf,3,1,"a,b",8,8,1,1', "N is 3"),
        ('a,alltoall_perf,2,1,"a,b",8,8,1,fast', "not a number"),
        ('a,ping,2,1,"a,b",8,8,1,1', "not a test"),
        ('a,alltoall_perf,2,1,"a,b\tc",8,8,1,1', "not the name of a host"),
    ],
)
def test_a_bad_summary_is_refused(shell, row, reason):
    shell.write("in.csv", f"{HEADINGS}{row}\n")
    ran = shell.offline("diagnose", "in.csv")
    assert (ran.status, "in.csv:2: " in ran.output, reason in ran.output) == (4, True, True)


def test_the_noisy_cluster_is_rejected_for_its_paths_and_no_node_is_blamed(shell, real):
    ran = shell.offline("diagnose", real / "pairs-noisy")
    assert (ran.status, failed(ran)) == (1, {"cluster"})
    assert ran.last_line.startswith("REJECT the cluster")
