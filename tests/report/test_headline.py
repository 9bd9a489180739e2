"""The headline figures, and the expected values that they stand beside."""

import math
from dataclasses import replace

import pytest

from pytest_gpuaccept.model.verdict import Verdict
from pytest_gpuaccept.report.headline import headline_figures, over_nodes
from pytest_gpuaccept.report.terminal import levels

STEP = "bert_models/pytorch-bert-base/steptime_train_float16"


def shown(figures):
    return {f.name: (f.measured_text, f.expected_text, f.limit_text, f.within) for f in figures}


def test_each_figure_has_its_range_its_expected_value_and_its_limit():
    metrics = {
        "gemm-flops/FP32:0": 19000,
        "gemm-flops/BF16_TC:0": 265000,
        "gemm-flops/BF16_TC:1": 210000,
        "gemm-flops/BF16_TC:2": math.nan,
        "nccl-bw/allreduce_1048576_busbw:0": 30,
        "nccl-bw/allreduce_8589934592_busbw:0": 235,
        "nccl-bw/allreduce_17179869184_busbw:0": None,
        "ib-loopback/ib_write_bw_8388608:0": 24.5,  # SuperBench's name, in GB/s
        STEP: 80,
    }
    gemms = [name for name in metrics if "BF16" in name]
    limits = {**dict.fromkeys(gemms, (234000, None)), STEP: (None, 100)}
    verdict = Verdict("n", metrics, [], limits=limits, expected=dict.fromkeys(gemms, 260000))
    assert shown(headline_figures(verdict)) == {
        "BF16 GEMM": ("210 to 265 TFLOPS", "260 TFLOPS", "at least 234 TFLOPS", False),
        "all-reduce of 8 GiB": ("235 GB/s", "", "", None),
        "RDMA write of 8 MiB": ("196 Gb/s", "", "", None),
        "BERT-base training step, FP16": ("80 ms", "", "at most 100 ms", True),
    }
    assert headline_figures(verdict)[0].worst == pytest.approx(210)


def test_the_figure_that_a_rule_judges_is_shown():
    speed = STEP.replace("steptime", "throughput")
    verdict = Verdict("n", {STEP: 80, speed: 400}, [], limits={speed: (340, None)}, expected={speed: 400})
    assert shown(headline_figures(verdict)) == {
        "BERT-base training, FP16": ("400 samples/s", "400 samples/s", "at least 340 samples/s", True)
    }
    by_step = replace(verdict, limits={STEP: (None, 100)}, expected={})
    assert list(shown(headline_figures(by_step))) == ["BERT-base training step, FP16"]


@pytest.mark.parametrize(
    ("seconds", "said"),
    [([1], " (1 s)"), ([7200, 7210], " (2.0 h)"), ([7200, 600], " (at least 10 min)"), ([None], "")],
)
def test_a_burn_in_says_how_long_it_was(seconds, said):
    nodes = [Verdict("n", {"burn-in/seconds:0": each}, [], level="burn-in") for each in seconds]
    assert levels(nodes) == f" Level: burn-in{said}."


def test_a_fleets_figure_covers_every_node():
    nodes = [Verdict(str(ms), {STEP: ms}, [], limits={STEP: (None, 100)}) for ms in (80, 120, 90)]
    (figure,) = over_nodes([*nodes, Verdict("health only", {"gpu-health/lost:0": 0}, [])])
    assert (figure.measured, figure.worst, figure.count, figure.within) == ((80, 120), 120, 3, False)


def test_a_run_records_its_expected_values(shell):
    ran = shell.gate("--gpu-baseline=cpu", "-k", "mem_bw or memory_copy")
    assert ran.record["expected"]["mem-bw/D2D_Mem_BW:0"] == 16
