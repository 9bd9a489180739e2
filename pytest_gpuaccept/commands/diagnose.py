"""Judge recorded results: by a baseline, against the other nodes, or against each node's earlier results."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pytest_gpuaccept.commands.shared import (
    add_gate_options,
    add_judging,
    add_results,
    conclude,
    gate_options,
    results_in,
    skim,
)
from pytest_gpuaccept.errors import Exit, InputError
from pytest_gpuaccept.model.result import RunResult
from pytest_gpuaccept.readers.cluster_record import recorded_cluster
from pytest_gpuaccept.report.outputs import write_outputs
from pytest_gpuaccept.session.invalidation import invalidate_outputs
from pytest_gpuaccept.session.judging import References, diagnose, logged_cluster, read_results
from pytest_gpuaccept.session.options import RunOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results(parser, "*")
    add_gate_options(parser, without=("devices", "duration", "step", "history"))
    add_judging(parser)


def invalidate(words: Sequence[str]) -> None:
    given, rest = skim(words)
    if not (results := results_in(rest)) and not given["results"]:
        given["output"] = None  # one of them may be the results, after a slip
    invalidate_outputs(given, results)


def main(arguments: argparse.Namespace) -> Exit:

    options = RunOptions.parse(gate_options(arguments))
    if not (paths := [*arguments.results, *filter(None, [options.results])]):
        raise InputError("name the results to judge; see gpuaccept diagnose --help")
    references = References.of(arguments, options)
    recorded = read_results(paths, references)
    if not (references := references or References.implied(recorded, options)):
        raise InputError(
            "give --gpu-baseline, --gpu-rules, --outliers or --previous to judge by;"
            " `gpuaccept report` shows the verdicts that were recorded"
        )
    of_logs = logged_cluster(recorded, options)
    cluster, notes = (of_logs, []) if of_logs else recorded_cluster(paths)
    verdicts, warnings = diagnose(recorded, options, references)
    write_outputs(options.report, options.output, verdicts, cluster)
    return conclude(RunResult(verdicts, cluster), options.report, [*warnings, *notes])
