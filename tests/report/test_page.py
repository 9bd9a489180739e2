"""The page, in a real browser."""

import pytest
from browser import chromium, opened
from support import EXAMPLE, HOSTILE

from pytest_gpuaccept.wording import printable

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def _browser(need):
    need(chromium(), "Chromium")


def test_the_example_fleets_page(shell):
    assert shell.offline("report", EXAMPLE, "--gpu-baseline=a100").status == 0
    with opened(shell.folder / "diagnosis_summary.html") as page:
        assert page.inner_text("h1").startswith("REJECT 3 of 12 nodes")
        assert "reseat the card or riser" in page.inner_text("#causes tr:has-text('example-03')")
        headings = page.locator(".heat thead th").all_inner_texts()
        cells = page.locator(".heat tr:has-text('example-06') > *").all_inner_texts()
        assert {h: c for h, c in zip(headings, cells, strict=True) if c.isdigit()} == {"RDMA": "2"}

        chart = page.locator("#metrics figure:has-text('mem-bw/H2D_Mem_BW')")
        bad, limit, good = (
            chart.locator(part).last.bounding_box()["x"] for part in (".bad", ".limit", ".bar")
        )
        assert bad < limit < good
        assert "limit 23.31" in chart.text_content()
        hidden = page.locator("#metrics figure:has-text('gemm-flops/FP16_TC')")
        assert not hidden.is_visible()
        page.click("summary:has-text('gemm-flops')")
        assert hidden.is_visible()

        assert page.locator("#bandwidth figure.failed .line.bad").text_content() == "example-06"
        assert "ceiling 36.2 GiB" in page.text_content("#telemetry figure:has-text('VRAM probe')")
        assert page.text_content("#telemetry figure:has-text('temperature') .line.bad") == "gpu6"
        assert page.events == []


def test_hostile_names_stay_text(shell):
    metric = "<img src=x onerror=alert(1)>/b"
    rule = "{function: value, criteria: 'lambda x:x<20', categories: '<b>', metrics: '<img.*/b'}"
    results = shell.jsonl(*({"node": name, metric: 5} for name in HOSTILE))
    shell.offline(
        "diagnose", results, "--gpu-rules", shell.write("r.yaml", f"rules: {{r: {rule}}}"), "--output=p.html"
    )
    with opened(shell.folder / "p.html") as page:
        assert page.locator(".heat tbody th").all_inner_texts() == list(map(printable, HOSTILE))
        assert page.inner_text("#metrics figcaption b") == metric
        assert (page.locator("script, img, r, .heat b").count(), page.events) == (0, [])


def test_a_real_runs_page_has_its_probe_and_its_burn_in(shell):
    options = ["--gpu-baseline=cpu", "--gpu-level=burn-in", "--gpu-duration=1s", "-k", "burn_in or vram"]
    assert shell.gate(*options, "--gpu-output=live.html").status == 0
    shell.offline("report")
    for name in ("live.html", "diagnosis_summary.html"):
        with opened(shell.folder / name) as page:
            assert page.inner_text("h1").startswith("INCOMPLETE")
            titles = page.locator("#telemetry figcaption b").all_inner_texts()
            assert titles == ["VRAM probe: reserved GiB by batch", "burn-in: speed, % of each load's median"]
            assert "limit 22" in page.text_content("#metrics figure:has-text('micro_batch_pairs')")
