"""Workers that tell what earlier work has left behind."""

import os

from support import alive

from pytest_gpuaccept import Machine
from pytest_gpuaccept.model.metrics import Measurement, Reading


class Occupancy(Machine):
    """Each job only counts the other workers that are alive."""

    def __init__(self, folder):
        self.folder = folder

    def preloaded(self, with_torch, imports=()):
        return [__name__]

    def perform(self, job):
        from pytest_gpuaccept.catalog.registry import declarations

        others = sum(alive(path.name) for path in self.folder.iterdir())
        (self.folder / str(os.getpid())).touch()
        metrics = declarations()[job.benchmark].benchmark.metrics_at(job.placement)
        return Measurement({metric.name: Reading(1) for metric in metrics}, details={"others": others})
