"""report.html in a real browser, with JavaScript off."""

import pytest
from playwright.sync_api import expect

from gpuconform._internal.output import markdown, page, terminal
from gpuconform.model import Finding

from .. import constructed, models, running

MARKUP = "<img src=x onerror=alert(1)> `a` [b](c) ``` | [bold]"


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    return running.run(folder, "--depth=quick", "--arch=sm_80", env={"CUDA_HOME": folder})


def opened(browser, run, width=1200, script=False):
    tab = browser.new_page(java_script_enabled=script, viewport={"width": width, "height": 900})
    tab.goto((run.folder / "report.html").as_uri())
    return tab


def test_opens_on_the_result_and_then_the_fix(browser, broken):
    tab = opened(browser, broken)
    headline = tab.locator("#gpuconform h1")
    expect(headline).to_be_in_viewport()
    expect(headline).to_contain_text("1 fault will stop")
    expect(tab.locator(".finding .command")).to_be_in_viewport()
    expect(tab.locator(".finding .command")).to_contain_text("gpuconform toolkit")
    order = [s.get_attribute("id") for s in tab.locator("#gpuconform section").all()]
    assert order == ["findings", "engines", "machine", "accuracy", "checks"]
    assert tab.locator(".versions strong").all_inner_texts()[2] == "no nvcc"


def test_a_cell_leads_to_its_checks(browser, broken):
    tab = opened(browser, broken)
    engine = tab.locator("details.engine", has=tab.locator("strong", has_text="FreeToken"))
    engine.locator("> summary").click()
    cell = engine.locator("td").first
    cell.locator("summary").click()
    cell.get_by_role("link", name="flashinfer.jit").click()
    expect(tab.locator(":target")).to_be_visible()
    expect(tab.locator(":target")).to_contain_text("canary")
    expect(tab.locator(":target .badge")).to_have_text("✗ failed")


def test_every_verdict_is_there_in_words(browser, broken):
    words = opened(browser, broken).locator(".matrix td .badge").all_text_contents()
    assert sorted(w.split()[1] for w in words) == sorted(v["verdict"] for v in broken.verdicts())


def test_the_plot_has_a_mark_for_each_comparison(browser, healthy):
    compared = [check for check in healthy.checks() if "norm_error" in check["metrics"]]
    tab = opened(browser, healthy)
    marks = tab.locator(".plot circle").all()
    assert len(marks) == len(compared) > 10
    limit = tab.locator(".plot .limit").first.bounding_box()["x"]
    assert all(mark.bounding_box()["x"] < limit for mark in marks)


@pytest.mark.parametrize("width", [360, 1400])
def test_fits_loads_nothing_and_has_no_dead_link(browser, broken, width):
    tab = browser.new_page(viewport={"width": width, "height": 800})
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.goto((broken.folder / "report.html").as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    dead = """[...document.querySelectorAll('#gpuconform a')].map(a => a.getAttribute('href'))
              .filter(href => !document.getElementById(href.slice(1)))"""
    assert tab.evaluate(dead) == []
    assert tab.locator("#results-table .results-table-row").count() == len(broken.checks())
    assert ([url for url in requests if not url.startswith(("file:", "data:"))], errors) == ([], [])


def test_a_launch_shows_its_budget_as_a_bar_and_its_corrected_command(browser, tmp_path):
    model = models.write(tmp_path, models.QWQ_AWQ)
    launch = f"--launch=vllm serve {model} --served-model-name '<img src=x>' --api-key hunter2"
    result = running.run(tmp_path, launch, "--arch=89", "--gpu-memory=24GiB", "-k", "test_launch")
    tab = opened(browser, result, width=360)
    expect(tab.locator("#gpuconform h1")).to_have_text("This launch of vLLM 0.35.0 will fail.")
    expect(tab.locator("#launch .command")).to_have_text(result.report["launch"]["suggested"])
    weights, lacking, gpu = (
        tab.locator(f".bar .{name}").bounding_box() for name in ("weights", "lacking", "end")
    )
    assert weights["width"] / gpu["width"] == pytest.approx(18 / 24, abs=0.01)
    assert lacking["x"] + lacking["width"] > gpu["x"] + gpu["width"]
    assert tab.locator("#gpuconform img").count() == 0
    for path in tmp_path.glob("*.*"):
        assert "hunter2" not in path.read_text()
    assert "hunter2" not in result.output


def test_text_from_the_machine_stays_text(browser, tmp_path):
    finding = Finding("x", MARKUP, MARKUP, MARKUP, MARKUP, MARKUP)
    gpus, ends = [constructed.gpu(name=MARKUP)], {"cuda.launch": "failed"}
    report = constructed.report(gpus, ends, finding=finding, packages={"torch": MARKUP})
    tab = browser.new_page()
    tab.set_content(page.render(report))
    assert tab.locator("img").count() == 0
    assert tab.locator(".quote").inner_text() == MARKUP
    assert f"        {MARKUP}\n" in terminal.render(report, tmp_path, 200, colour=False)
    unfenced = markdown.render(report).replace(f"````\n{MARKUP}\n````", "")
    assert unfenced.count("<img") == unfenced.count("\\<img") > 0
