"""The workbook, as it is read and printed."""

from dataclasses import replace

import openpyxl
import pytest
from clusters import BETWEEN, cluster_of, names

from pytest_gpuaccept.evaluate.verdict import rejection
from pytest_gpuaccept.model.findings import Severity, error
from pytest_gpuaccept.report.outputs import write_output

WORN = error("gpu1", "its memory is worn" + ", and worn" * 30, "ECC", "worn_memory", "gpu1")
USED = replace(error("gpu2", "it has been used", "ECC", None, "gpu2"), severity=Severity.WARN)
WAIVED = replace(error("gpu3", "it is slow", "Mem", None, "gpu3"), waiver="riser ordered")


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    nodes, path = names(64), tmp_path_factory.mktemp("workbook") / "out.xlsx"
    others = {"warnings": [USED], "waived": [WAIVED], "metrics": {f"a/b:{n}": n for n in range(20)}}
    verdicts = [replace(rejection(node, WORN), **others) for node in nodes]
    write_output(path, verdicts, cluster=cluster_of(nodes, BETWEEN))
    return openpyxl.load_workbook(path)


def row_of(sheet, start):
    return next(cell.row for row in sheet.iter_rows() for cell in row if str(cell.value).startswith(start))


def test_the_sheet_to_sign_has_what_is_held_against_the_nodes(book):
    assert (book.sheetnames[:3], book.active.title) == (["Nodes", "Causes", "Warnings"], "Acceptance")
    text = str(list(book.active.values))
    for part in ("replace the card", "worn_memory", "it has been used", "waived: riser ordered"):
        assert part in text
    assert "24 more rows are left out here. The sheet Parts to return has all." in text
    assert book["Parts to return"].max_row == 65
    assert "groups are fast alone" in str(list(book["Causes"].values)[-1])


def test_it_prints_on_a4_with_page_numbers_and_without_the_metrics(book):
    for sheet in book:
        assert (sheet.page_setup.paperSize, sheet.oddFooter.right.text) == (9, "page &P of &N")
    assert book["Nodes"].print_area.endswith("$A$1:$D$65")


def test_long_text_has_room_and_the_signatures_stay_on_one_page(book):
    for sheet in (book.active, book["Causes"]):
        assert sheet.row_dimensions[row_of(sheet, "its memory is worn")].height >= 4 * 15
    sheet = book.active
    assert sheet.max_column * 26 * 0.75 * sheet.page_setup.scale / 100 < 0.9 * (595 - 72)  # 26 pixels each
    ends = [each.id for each in sheet.row_breaks.brk]
    assert ends[-1] < row_of(sheet, "Signatures")
    for first, last in zip([0, *ends], [*ends, sheet.max_row], strict=True):
        points = sum(sheet.row_dimensions[row].height or 15 for row in range(first + 1, last + 1))
        assert points * sheet.page_setup.scale / 100 < 842 - 2 * 54  # A4 within its margins
