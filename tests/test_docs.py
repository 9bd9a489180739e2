"""The manual's links, its lists of names, and the example baseline."""

import re

import pytest
from support import ROOT

import pytest_gpuaccept
from pytest_gpuaccept.model.faults import FAULT_TYPES

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(page):
    """The page without its blocks of code."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """Those that GitHub makes of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_public_name_is_documented():
    page = (DOCS / "plugins.md").read_text()
    assert [name for name in pytest_gpuaccept.__all__ if f"`{name}`" not in page] == []


def test_every_fault_code_is_documented_with_its_action():
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\| (`.*`) \|$", (DOCS / "health.md").read_text())
    documented = {code: action for action, codes in rows for code in re.findall(r"`(\w+)`", codes)}
    assert documented == {fault.code: fault.action.value for fault in FAULT_TYPES}


def test_the_example_baseline_loads_binds_and_does_what_its_comments_say(node, shell):
    node.infiniband().during("mem-bw", "gpu2", scale={"D2D_Mem_BW": 0.95})
    ran = shell.gate(
        f"--gpu-baseline={ROOT / 'examples' / 'site.yaml'}", f"--gpu-disk-dir={shell.folder}", "-k", "mem-bw"
    )
    assert (ran.status, ran.warnings) == (
        0,
        ["warning: gpu2: device memory copies 5% slower than the siblings' median"],
    )
    limits = ran.record["limits"]
    assert limits["mem-bw/H2D_Mem_BW:0"] == [pytest.approx(24.5 * 0.95), None]
    assert limits["disk-benchmark/seq_read_bw"] == [2000, None]
    assert "vram-autotune" in ran.record["disabled"]
