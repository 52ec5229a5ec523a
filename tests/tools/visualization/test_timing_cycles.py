"""The report's timing-cycle view: its data, and the page in a real browser."""

import math
import re

import pytest

from paceloop_controller.pacemakers.modes import Ddd
from paceloop_protocol.messages import Currents, Marker
from paceloop_tools import api
from paceloop_tools.visualization.report.timing_cycles import build_timing_cycles

from support.browser import extract_data, needs_chromium, open_in_browser

pytestmark = pytest.mark.filterwarnings("ignore:verdict failed")

MARKUP = "</script><img src=x>$data<!--"
SCRIPT = [
    {"chamber": "ventricle", "kind": "sense", "time_ms": 870},  # crosstalk
    {"chamber": "atrium", "kind": "sense", "time_ms": 1200},  # in the PVARP
    {"chamber": "ventricle", "time_ms": 1600},  # premature
    {"chamber": "atrium", "time_ms": 1900},  # in a PVARP of 350 ms, and not in one of 250
]
DECLARED = {"score.mode": "ddd", "score.settings": {"pvarp_ms": 350}}


class Unannotated(Ddd):
    def step(self, reading):
        return super().step(reading)._replace(markers=(), values=None)


class Annotator:
    def __init__(self, leads):
        self.off = Currents.off(leads.injectors)

    def step(self, reading):
        values = {MARKUP: math.nan if reading.tick == 50 else reading.tick // 100}
        markers = (Marker(MARKUP, -2.5, 300),) if reading.tick % 100 == 30 else ()
        return self.off._replace(markers=markers, values=values)


def render_run(tmp_path, controller, changes=None, scenario=None):
    scenario = api.load_scenario(scenario or {"event_heart": {}, "script": SCRIPT}, changes)
    run = api.run(scenario, controller, 2.5, out=tmp_path / "run")
    page = api.report(run, out=tmp_path / "page.html").read_text("utf-8")
    return run, page, extract_data(page)["runs"][0]["timing"]


def test_controller_markers_give_bars_and_ignored_senses(tmp_path):
    _, page, timing = render_run(tmp_path, Ddd)
    assert [label for _, label in timing["events"]] == [
        "AP",
        "[VS]",
        "VP",
        "(AS)",
        "PVC",
        "AS",
        "VP",
    ]
    assert [1000, 250, "PVARP", "atrium"] in timing["periods"]
    assert [850, 40, "blanking", "ventricle"] in timing["periods"]
    assert timing["annotations"] == timing["violations"] == []
    assert "<a " not in page


def test_declared_settings_give_bars_and_links_to_violations(tmp_path):
    run, page, timing = render_run(tmp_path, Unannotated, DECLARED)
    assert [1600, 350, "PVARP", "atrium"] in timing["periods"]
    assert [1900, "(AS)"] in timing["events"]
    [violation] = run.summary["violations"]
    assert timing["violations"] == [[violation["time_ms"], "pvarp"]]
    assert re.findall(r'<a href="#(.*?)">', page) == [f"{violation['time_ms'] / 1000:.4f}"]


def test_annotations_are_drawn_on_any_plant_and_stay_text(tmp_path):
    _, page, timing = render_run(tmp_path, Annotator, scenario="vdp")
    assert timing["annotations"] == [
        [time_ms, 300, MARKUP, ""] for time_ms in (297.5, 1297.5, 2297.5)
    ]
    assert timing["values"] == [[0, 0, 0], [500, 0, None], [510, 0, 0], [1000, 0, 1], [2000, 0, 2]]
    assert timing["valueNames"] == [MARKUP]
    assert "<img" not in page


def test_violation_outside_the_spans_keeps_its_context(tmp_path):
    run = api.run(api.load_scenario({"event_heart": {}}), Ddd, 20, out=tmp_path / "run")
    violations = [{"time_ms": 15_000.0, "rule": "lower_rate"}]
    timing = build_timing_cycles(run.log, [(0.0, 5000.0)], violations, max_bytes=210)
    assert [time_ms for time_ms, label in timing["events"] if label == "VP"] == [
        1000,
        *range(12_000, 18_000, 1000),
    ]
    assert timing["isCut"]


@pytest.mark.slow
@needs_chromium
def test_browser_follows_link_to_violation(tmp_path):
    _, page, _ = render_run(tmp_path, Ddd, DECLARED)
    dom, count_pixels = open_in_browser(
        tmp_path / "page.html", re.search(r'href="(#.*?)"', page)[1]
    )
    assert '<tr class="selected">' in dom
    assert "Bars and ignored senses follow the declared settings." in dom
    refractory, av_interval, violation = (211, 224, 247), (205, 238, 221), (249, 201, 196)
    own_period = (233, 220, 242)  # the controller's PVARP, which is not the declared one
    colours = refractory, av_interval, violation, own_period
    assert min(count_pixels(colour, tolerance=2) for colour in colours) > 1000
