"""The workbook: the flat report, and the acceptance record. No text in it is taken for a formula."""

import io
import math
from collections.abc import Sequence
from typing import Any, TextIO

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from pytest_gpuaccept.model.fabric import Cluster
from pytest_gpuaccept.model.result import RunResult
from pytest_gpuaccept.model.verdict import Decision, Verdict
from pytest_gpuaccept.report.acceptance_tables import Acceptance, Section
from pytest_gpuaccept.report.flat import DIAGNOSIS, metric_names, rows
from pytest_gpuaccept.report.workbook.book import LINE, Book, height
from pytest_gpuaccept.report.workbook.front import write_front

_WIDEST_PAGE = 220
"""The characters that can still be read across a printed page."""


def _listing(book: Book, name: str, headings: Sequence[str], widths: Sequence[int], count: int) -> Any:
    """A sheet for ``count`` rows under their headings."""
    sheet = book.sheet(name, widths)
    sheet.freeze_panes(1, 1)
    sheet.repeat_rows(0)
    sheet.set_landscape()
    sheet.autofilter(0, 0, count, len(headings) - 1)
    sheet.set_row(0, height(headings, [width - 4 for width in widths]))  # a filter's button takes room
    sheet.write_row(0, 0, headings, book.styles["heading"])
    return sheet


def _section_sheet(book: Book, section: Section, widest: int = 70) -> None:
    columns = zip(section.headings, *section.rows, strict=True)
    widths = [min(widest, max(map(len, column))) + 4 for column in columns]
    sheet = _listing(book, section.title, section.headings, widths, len(section.rows))
    sheet.repeat_columns(0)
    sheet.fit_to_pages(math.ceil(sum(widths) / _WIDEST_PAGE), 0)
    for row, cells in enumerate(section.rows, 1):
        if (needed := height(cells, widths)) > LINE:
            sheet.set_row(row, needed)
        for column, text in enumerate(cells):
            if text:
                sheet.write(row, column, text, book.styles["text"])


def _nodes_sheet(book: Book, verdicts: Sequence[Verdict]) -> None:
    names = metric_names(verdicts)
    columns = {name: column for column, name in enumerate(names, len(DIAGNOSIS))}
    widths = [24, 22, 24, 48, 48, *[24] * len(names)]
    sheet = _listing(book, "Nodes", [*DIAGNOSIS, *names], widths, len(verdicts))
    sheet.print_area(0, 0, len(verdicts), len(DIAGNOSIS) - 2)  # the metrics would fill hundreds of pages
    sheet.fit_to_pages(1, 0)
    bad, waived = book.styles["rejected value"], book.styles["waived value"]
    for row, (verdict, (head, values)) in enumerate(zip(verdicts, rows(verdicts), strict=True), 1):
        sheet.write_row(row, 0, head, None if verdict.decision is Decision.ACCEPT else bad)
        sheet.write_row(row, len(head), values)
        for findings, style in ((verdict.waived, waived), (verdict.failures, bad)):
            for column in {columns[f.metric] for f in findings if f.metric in columns}:
                sheet.write(row, column, values[column - len(head)], style)


def _causes(verdicts: Sequence[Verdict]) -> Section:
    """The sheet keeps its released columns, by which scripts read it."""
    return Section(
        "Causes",
        ["node", "part", "category", "action", "cause", "advice", "serial and address"],
        [
            [verdict.node, c.parts, c.category, c.action.value, c.summary, c.hedged, c.identity]
            for verdict in verdicts
            for c in verdict.causes
        ],
    )


def write_xlsx(stream: TextIO, verdicts: Sequence[Verdict], cluster: Cluster | None = None) -> None:
    content = io.BytesIO()  # after an error, XlsxWriter's archive writes again when it is collected
    try:
        _write(content, verdicts, cluster)
    except FileCreateError as error:  # it keeps its sheets in temporary files, and wraps their OSError
        raise error.args[0] from None
    stream.buffer.write(content.getbuffer())


def _write(content: io.BytesIO, verdicts: Sequence[Verdict], cluster: Cluster | None) -> None:
    record = Acceptance(verdicts, cluster)
    with xlsxwriter.Workbook(content, {"constant_memory": True}) as workbook:
        book = Book(workbook, record.written)
        _nodes_sheet(book, verdicts)
        _section_sheet(book, _causes(RunResult(verdicts, cluster).verdicts))
        _section_sheet(book, record.warnings())
        write_front(book, record)
        for section in (record.to_return(), record.waived(), record.every_part(), record.runs()):
            _section_sheet(book, section)
        _section_sheet(book, record.checksum_lines(), widest=_WIDEST_PAGE // 2)
