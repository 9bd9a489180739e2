"""Running a workload in the test's own process, on the CPU, briefly."""

from contextlib import closing
from dataclasses import replace
from unittest import mock

from pytest_gpuaccept.catalog.benchmark import Placement
from pytest_gpuaccept.catalog.registry import benchmarks
from pytest_gpuaccept.hardware.discovery import discover_cpu
from pytest_gpuaccept.measure import run as runs
from pytest_gpuaccept.measure.plan import make_task
from pytest_gpuaccept.measure.pool import WorkerPool
from pytest_gpuaccept.measure.torch_run import TorchRun
from pytest_gpuaccept.session.survey import take_inventory


def declared(key):
    return next(benchmark for benchmark in benchmarks() if benchmark.key == key)


def job_for(key, **settings):
    benchmark, inventory = declared(key), discover_cpu()
    device = replace(inventory.devices[0], cpus=())
    placement = Placement(
        inventory, (device,), device, {**benchmark.settings, **benchmark.on_cpu, **settings}, {}
    )
    return runs.Job(key, benchmark.work, placement, benchmark.process)


def run_here(key, **settings):
    job = job_for(key, **settings)
    run = TorchRun(job)
    with mock.patch.object(runs, "collect", lambda take, *arguments: [take(), take()]):
        job.work(run, **job.placement.settings)
    return run


def measured(benchmark, inventory, deadline=300, **settings):
    """Through real child processes, whether or not the plan would say that the benchmark applies."""
    placement = Placement(
        inventory, inventory.devices, inventory.devices[0], {**benchmark.settings, **settings}, {}
    )
    with closing(WorkerPool()) as pool:
        return pool.measure(make_task(benchmark, placement, deadline))


def this_machine():
    with closing(WorkerPool()) as pool:
        return take_inventory(pool)


def on_gpus(key, **settings):
    return measured(declared(key), this_machine(), **settings)
