"""The flat report as CSV. No text in it is taken for a formula."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from pytest_gpuaccept.files.spreadsheet import guarded
from pytest_gpuaccept.model.verdict import Verdict
from pytest_gpuaccept.report.flat import DIAGNOSIS, metric_names, rows
from pytest_gpuaccept.wording import printable


def write_csv(stream: TextIO, verdicts: Sequence[Verdict]) -> None:
    def safe(cells: Iterable[object]) -> list[object]:
        return [guarded(printable(cell)) if isinstance(cell, str) else cell for cell in cells]

    # All text is quoted, so that a spreadsheet which splits at semicolons finds no cell inside a name.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(safe([*DIAGNOSIS, *metric_names(verdicts)]))
    writer.writerows([*safe(head), *values] for head, values in rows(verdicts))
