"""What one benchmark must not leave behind for the next."""

from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest
import torch
from local_run import declared, job_for
from simulated.leftovers import Occupancy
from support import alive

from pytest_gpuaccept.catalog.benchmark import Placement
from pytest_gpuaccept.catalog.registry import benchmarks
from pytest_gpuaccept.hardware.discovery import discover_cpu
from pytest_gpuaccept.measure.plan import make_task
from pytest_gpuaccept.measure.pool import WorkerPool
from pytest_gpuaccept.measure.torch_run import TorchRun


def task_on(count, benchmark, index=0):
    node = discover_cpu(count)
    settings = {**benchmark.settings, **benchmark.on_cpu}
    return make_task(benchmark, Placement(node, node.devices, node.devices[index], settings, {}), 120)


def test_peer_copies_find_no_other_worker_on_any_device(tmp_path):
    with closing(WorkerPool(machine=Occupancy(tmp_path))) as pool:
        warm = [pool.measure(task_on(3, declared("mem-bw"), n)).details["others"] for n in range(3)]
        assert warm == [0, 1, 2]
        assert pool.measure(task_on(3, declared("gpu-p2p-bw"))).details["others"] == 0
        assert pool.measure(task_on(3, declared("mem-bw"), 2)).details["others"] == 0


def test_the_all_to_all_runs_after_the_models_in_their_processes_and_ends_them(tmp_path):
    keys = [benchmark.key for benchmark in benchmarks()]
    assert keys.index("nccl-bw/alltoall") > max(n for n, key in enumerate(keys) if "_models/" in key)
    with closing(WorkerPool(machine=Occupancy(tmp_path))) as pool:
        for key in ("nccl-bw/allreduce", "nccl-bw/alltoall"):
            assert pool.measure(task_on(2, declared(key))).fault is None
        assert [alive(worker.name) for worker in tmp_path.iterdir()] == [False, False]


@pytest.mark.parametrize(("kind", "asked"), [("rocm", True), ("cuda", False)])
def test_the_corruption_check_asks_for_deterministic_algorithms_on_rocm_and_only_for_itself(
    kind, asked, monkeypatch
):
    monkeypatch.setattr("pytest_gpuaccept.workloads.silent_corruption.vote_among_sms", lambda run: None)
    job = job_for("silent-corruption", size=16)
    run, seen, real = TorchRun(job), set(), torch.mm
    run.placement = replace(job.placement, device=replace(job.placement.device, kind=kind))

    def product(a, b):
        seen.add(torch.are_deterministic_algorithms_enabled())
        return real(a, b)

    with mock.patch("torch.mm", product), mock.patch("torch.set_num_threads"):
        job.work(run, **job.placement.settings)
    assert (seen, torch.are_deterministic_algorithms_enabled()) == ({asked}, False)
