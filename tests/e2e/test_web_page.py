"""The page of `coord web` and of `coord report`, in a real browser."""

import json
import re
import signal

import pytest
from browser import CHROMIUM, Browser
from harness import ROOT, until
from web import HELD, Web, held, tell

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is needed: chromium-headless-shell")

# The number of pixels that the plots' lines and bands cover.
INK = """[...document.querySelectorAll('.chart canvas')]
    .map((canvas) => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data)
    .reduce((sum, bytes) => sum + bytes.filter((alpha, i) => i % 4 == 3 && alpha).length, 0)"""
MARKUP = "</script><img src onerror=ran=1><!--<script>{{nonce}}%1&lt;\"'"


@pytest.fixture(scope="module")
def browser():
    with Browser() as made:
        yield made


@pytest.fixture
def tab(browser):
    made = browser.tab(size=(1280, 2000))
    yield made
    made.close()


def report_of(coord, run_dir):
    coord.command("report", "--run-dir", run_dir)
    return (run_dir / "report.html").as_uri()


def simulate(coord, script, *words, status=0):
    if isinstance(script, str):
        script = coord.write('local coord = require "coord"' + script)
    coord.command("sim", script, *words, "--run-dir", "simulated", status=status)
    return coord.folder / "simulated"


def test_a_live_run_is_followed_until_it_fails(coord, tab):
    run = held(coord, "stall_after=1.5")
    web = Web(coord, "--run-dir", run.run_dir)
    tab.open(web.url)
    assert "running" in tab.text("#heading") and "4 of 2,000" in tab.text("#overview")
    tab.expect("#waits .node.neutral", "learner/0, learner/1, learner/3\n\nwait for barrier 'step'")
    until(lambda: tab.each("#waits .node.warn h3") == ["learner/2"])
    until(lambda: len(tab.each("#waits polygon")) == 1)
    tab.expect("#stuck", "for learner/2, which is")
    until(lambda: tab.each(".mosaic .warn", "e.dataset.log") == ["learner/2"])
    tab.each(
        ".mosaic [data-log='learner/2']", "e.click()"
    )  # a live page may move under the pointer
    tab.expect("#log", "holding")
    tell(coord, run, "say", "\x1b[31mone more\x1b[0m")
    tab.expect("#log", "rank 2 is here\nholding\none more\n")
    tab.await_("plots.get('metric loss').graph?.xAxisExtremes()[1] >= 11")
    tell(coord, run, "go", "fail")
    tab.expect("#overview > :first-child", "The run failed because of learner/2")
    assert "shard 5 is empty" in tab.text("#cause")
    assert not tab.complaints
    assert all(url.startswith(f"http://127.0.0.1:{web.port}/") for url in tab.requests)
    web.process.send(signal.SIGTERM)
    tab.expect("#trouble", "coord web does not answer")
    assert "shard 5 is empty" in tab.text("#cause")


def test_the_controls_sort_filter_zoom_and_darken(coord, tab):
    run = held(coord)
    tell(coord, run, "go", "on")
    tab.open(Web(coord, "--run-dir", run.wait(0).run_dir).url)
    assert '"score": 42' in tab.text("#overview") and tab.value(INK) > 1000

    for _ in range(2):
        tab.click("[data-sort=workers][data-field=name]")
    assert tab.each("#workers td a") == [f"learner/{rank}" for rank in (3, 2, 1, 0)]
    tab.type("#worker-filter", "/1")
    assert tab.each("#workers td a") == ["learner/1"]

    tab.mouse("Moved", tab.box("[data-peer='learner/1']"))
    tab.expect(".peers", "learner/1 sends to 2, 3 hears from 0, 3")

    chart = tab.box(".chart")
    tab.mouse("Moved", chart, 0.98)
    tab.expect(".legend", "learner/3 3.1")
    tab.mouse("Pressed", chart, 0.3, button="left", clickCount=1)
    tab.mouse("Moved", chart, 0.6, button="left")
    tab.mouse("Released", chart, 0.6, button="left", clickCount=1)
    tab.await_("plots.get('metric loss').rows.length < 5")
    tab.click(".chart", 2)
    tab.await_("plots.get('metric loss').rows.length == 10")

    tab.type("#plot-workers", "*/3")
    until(lambda: tab.each(".legend i") == [""])
    for control in ("#plot-log", "#plot-smooth"):
        tab.click(control)
    assert tab.value("plots.get('metric loss').graph.getOption('logscale')")
    tab.type("#plot-filter", "nothing")
    assert not tab.each(".plot") and "No metric matches" in tab.text("#metrics")

    light = tab.value("getComputedStyle(document.body).backgroundColor")
    tab.click("#theme")
    assert tab.value("getComputedStyle(document.body).backgroundColor") != light
    assert not tab.complaints and not tab.text("#trouble:not([hidden])")


def test_whatever_a_run_says_stays_text(coord, tab):
    script = f"""
        local text = [==[{MARKUP}]==]
        return coord.experiment {{ name = text, groups = {{ w = {{ count = 2, run = function(w)
          coord.metric(text, w.rank, 1) coord.metric("__proto__", 1)
          coord.metric("serving/" .. text .. "/p50", 1, 1)
          coord.queue(text, {{ capacity = 2 }}):put(1)
          print(text, "\\xff")
          if w.rank == 0 then coord.barrier("b" .. text):wait() end
          coord.handle("fail", function() w.failing = true end)
          print("waiting")
          repeat coord.sleep(0.05) until w.failing
          error(text)
        end }} }} }}
    """
    run = coord.start(script)
    run.expect("waiting")

    def check(*places):
        for place in ("h1", "#metrics h3", "#serving td", "#log", *places):
            tab.expect(place, MARKUP)
        assert MARKUP in tab.value("document.title") and "\\xff" in tab.text("#log")
        assert not tab.each("img") and len(tab.each("script")) == 3
        assert not tab.value("window.ran") and not tab.complaints

    tab.open(Web(coord, "--run-dir", run.run_dir).url)
    check("#waits", "#overview td", "#workers")
    coord.command("call", "w/1", "fail", "--run-dir", run.run_dir)
    url = report_of(coord, run.wait(1).run_dir)
    tab.call("Page.navigate", url=url)
    tab.await_("location.protocol == 'file:' && 'ready' in (document.body?.dataset ?? {})")
    check("#cause .message", "#cause .lines")


def test_a_report_of_a_thousand_simulated_workers_needs_nothing_else(coord, browser):
    script = HELD.replace("local order", 'local order = "fail"')
    url = report_of(coord, simulate(coord, script, "learners=1000", "--hosts", 50, status=1))
    tab = browser.tab(dark=True)
    tab.open(url)
    assert "simulated" in tab.text("#heading") and "shard 5 is empty" in tab.text("#cause")
    assert len(tab.each(".mosaic a")) == 1000 and "10,000 links" in tab.text("#topology")
    assert tab.text(".legend") == "learner: mean and range of 1000" and tab.value(INK) > 1000
    assert tab.value("getComputedStyle(document.documentElement).colorScheme") == "dark"
    tab.click(".mosaic a[data-log='learner/999']")
    tab.expect("#log", "rank 999 is here")
    assert tab.requests == [url] and not tab.complaints
    tab.close()


def test_a_cycle_of_waits_is_drawn_from_a_runs_last_stall(coord, tab):
    script = """
        return coord.experiment { stall_after = 5, groups = { w = { count = 2, run = function(w)
          coord.barrier(w.rank == 0 and "x" or "y"):wait { timeout = 60 }
        end } } }
    """
    tab.open(report_of(coord, simulate(coord, script, status=1)))
    assert sorted(tab.each("#waits .node.bad h3")) == ["w/0", "w/1"]
    assert len(tab.each("#waits polygon")) == 2
    assert "Suspected deadlock among w/0, w/1" in tab.text("#waits")
    assert "had waited" in tab.text("#events")


def test_a_serving_run_shows_its_latencies(coord, tab):
    run_dir = simulate(coord, ROOT / "examples/serving/serve.lua")
    result = json.loads((run_dir / "result.json").read_text())["result"]
    tab.open(Web(coord, "--run-dir", run_dir).url)
    rows = {row[0]: row for row in tab.each("#serving tbody tr", "e.innerText.split('\\t')")}
    for model, figures in (result["models"] | {"all": result["all"]}).items():
        shown = float(re.fullmatch(r"([\d.]+) ms", rows[model][2])[1])
        assert shown == pytest.approx(figures["p99"] * 1000, rel=0.01)
    assert len(tab.each("#serving .chart:has(canvas)")) == len(rows) + 1
    assert "p99" in tab.text("#serving .legend") and "target" in tab.text("#serving .legend")
    assert not tab.complaints
