"""`gpuconform merge`, on constructed reports."""

import dataclasses
import json

from gpuconform import cli
from gpuconform._internal.commands import merge
from gpuconform._internal.output import publishing

from .. import constructed
from ..output.test_page import MARKUP


def merged(folder, **reports):
    for name, report in reports.items():
        publishing.write(folder / name, {"report.json": publishing.as_json(report)})
    code = cli.main(["merge", *(str(folder / name) for name in reports), f"--report-dir={folder}"])
    return code, json.loads((folder / "fleet.json").read_text())["groups"]


def test_the_odd_one_comes_first_with_what_differs(tmp_path, browser):
    usual = constructed.report(packages={"torch": "2.14.1"})
    odd = constructed.report(ends={"cuda.graphs": "failed"}, packages={"torch": MARKUP})
    code, groups = merged(tmp_path, a=usual, b=odd, c=usual, d=usual)
    assert (code, [group["machines"] for group in groups]) == (1, [["b"], ["a", "c", "d"]])
    tab = browser.new_page(viewport={"width": 360, "height": 800})
    tab.goto((tmp_path / "fleet.html").as_uri())
    lines = tab.locator(".differences li").all_inner_texts()
    assert lines[0] == f"package torch: 2.14.1 -> {MARKUP}"
    assert "vLLM on A GPU, defaults: likely -> fails" in lines
    assert tab.locator("img").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_like_settings_with_other_results_are_another_group(tmp_path):
    usual = constructed.report()
    assert merged(tmp_path, a=usual, b=usual)[0] == 0
    code, groups = merged(tmp_path, a=usual, b=constructed.report(complete=False))
    assert (code, [group["problem"] for group in groups]) == (1, ["cut short", ""])


def test_a_busy_gpu_and_an_empty_folder_are_not_sound_machines(tmp_path):
    busy = dict.fromkeys(constructed.ON_DEVICE[1:], "skipped")
    code, (group,) = merged(tmp_path, a=constructed.report(ends=busy))
    assert (code, group["problem"]) == (1, "a GPU not tested")
    (tmp_path / "b").mkdir()
    assert cli.main(["merge", str(tmp_path / "b"), f"--report-dir={tmp_path}"]) == 1
    assert "no report.json" in (tmp_path / "fleet.html").read_text()


def test_details_that_a_report_kept_stay_off_the_page(tmp_path):
    finding = dataclasses.replace(constructed.FINDING, quote="/home/zaphod/x 10.1.2.3")
    merged(tmp_path, a=constructed.report(ends={"cuda.launch": "failed"}, finding=finding))
    assert "/home/USER/x [address]" in (tmp_path / "fleet.html").read_text()


def test_a_page_that_would_be_too_large_keeps_every_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "MOST_PAGE_BYTES", 25_000)
    merged(tmp_path, **{f"node{n}": constructed.report(packages={"a": str(n)}) for n in range(30)})
    page = (tmp_path / "fleet.html").read_text()
    assert len(page) <= 25_000
    assert all(f"node{n}<" in page for n in range(30))
