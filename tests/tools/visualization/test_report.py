"""The report: its data against the log's, and the page in a real browser."""

import base64
import runpy
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceloop_tools import api
from paceloop_tools.analysis.metrics.marker_channel import read_markers
from paceloop_tools.visualization.colormap import PALETTE, TOP_LEVEL
from paceloop_tools.visualization.report.overview import downsample_extremes

from support.browser import extract_data, needs_chromium, open_in_browser
from support.cli import ROOT, run_cli, run_cli_json

MARKUP = '</script><img src=x onerror="alert(1)">$data<!--'
DROPS = [{"kind": "drop", "probability": 0.1}, {"kind": "latency", "delay_ms": 2}]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    ring = api.load_scenario("reentry", {"name": MARKUP, "fault": DROPS})
    return {
        "ring": api.run(ring, "threshold", 4, out=directory / "<b>ring &amp; é"),
        "chambers": api.run("av-block", "ddd", 3, out=directory / "chambers"),
        "vdp": api.simulate("vdp", 2, out=directory / "vdp"),
    }


def render_report(tmp_path, *runs):
    return api.report(*runs, out=tmp_path / "page.html").read_text("utf-8")


def decode_values(text, low, high):
    return low + np.frombuffer(base64.b64decode(text), np.uint8) * ((high - low) / TOP_LEVEL)


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data if self.tags[-1:] != ["script"] else ""


def test_page_data_matches_the_log(runs, tmp_path):
    run = runs["ring"]
    [data] = extract_data(render_report(tmp_path, run))["runs"]
    assert data["timeMs"] == run.time_ms.tolist()
    for name, key, logged in (
        ("sensors", "values", run.sensors),
        ("sensors", "targets", run.reference),
        ("currents", "values", run.currents),
    ):
        traces = map(decode_values, data[name][key], *np.transpose(data[name]["ranges"]))
        np.testing.assert_allclose(np.transpose(list(traces)), logged, atol=0.3)
    frames = decode_values(data["tissue"]["frames"], -90, 50).reshape(run.field.shape)
    np.testing.assert_allclose(frames, run.field.clip(-90, 50), atol=0.3)
    assert len(data["misses"]) == run.summary["missed"] > 0
    assert {value for _, value in data["roundTrips"]} == {2}
    beats_ms = run.beats["time_ms"][run.beats["sensor"] == 0]
    assert [value for _, value in data["intervals"][0]] == pytest.approx(np.diff(beats_ms), 1e-4)


def test_chambers_get_their_marker_channel(runs, tmp_path):
    [data] = extract_data(render_report(tmp_path, runs["chambers"]))["runs"]
    assert [label for _, label in data["markers"]] == read_markers(
        runs["chambers"].log
    ).labels.tolist()
    assert {"AS", "VP"} <= {label for _, label in data["markers"]}


def test_log_text_is_escaped_and_page_has_no_external_resources(runs, tmp_path):
    page = PageParser(render_report(tmp_path, *runs.values()))
    assert MARKUP in page.text
    assert "<b>ring &amp; é" in page.text
    assert page.tags.count("script") == 2
    assert not {"img", "b", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert str(runs["vdp"].directory.parent) not in page.text


@pytest.mark.slow
@needs_chromium
def test_browser_renders_comparison_offline(runs, tmp_path):
    render_report(tmp_path, *runs.values())
    dom, count_pixels = open_in_browser(tmp_path / "page.html", "#1.5")
    text = PageParser(dom).text
    for expected in (
        "1.500 s",
        "Rhythm not restored",
        "Tissue, 40 × 12",
        "A atrium",
        "y against x",
    ):
        assert expected in text
    resting, excited, trace, current = PALETTE[15], PALETTE[130], (37, 99, 201), (217, 89, 31)
    assert min(map(count_pixels, (resting, excited, trace, current))) > 150


@pytest.mark.slow
def test_one_hour_run_stays_under_10_mb_and_shows_both_ends(tmp_path):
    write_repeated_log = runpy.run_path(ROOT / "tools/benchmarks/measurement.py")[
        "write_repeated_log"
    ]
    short = api.run("reentry", "threshold", 30, out=tmp_path / "short", frame_ms=200)
    write_repeated_log(short.directory, tmp_path / "hour", 120)
    page = render_report(tmp_path, tmp_path / "hour")
    shutil.rmtree(tmp_path / "hour")
    assert len(page.encode()) < 10**7
    [data] = extract_data(page)["runs"]
    assert (data["timeMs"][0], data["timeMs"][-1]) == (0, 3_599_990)


def test_eight_runs_with_dense_frames_stay_under_10_mb(tmp_path):
    run = api.simulate("reentry", 6, out=tmp_path / "run", frame_ms=1)
    assert 5 * 10**6 < len(render_report(tmp_path, *[run] * 8).encode()) < 10**7


@given(st.integers(0, 2**32), st.integers(1, 20_000))
def test_downsampling_keeps_the_extremes(seed, count):
    values = np.random.default_rng(seed).standard_cauchy(count).round(4)
    kept = [value for _, value in downsample_extremes(np.arange(count) * 10.0, values)]
    assert len(kept) <= 1000
    assert (min(kept), max(kept)) == (values.min(), values.max())


@pytest.mark.parametrize("kept_fraction", [0, 0.7])
def test_killed_run_is_reported_as_unfinished(runs, tmp_path, kept_fraction):
    killed = shutil.copytree(runs["ring"].directory, tmp_path / "killed")
    (killed / "end.json").unlink()
    for path in killed.glob("*.arrows"):
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    assert "Not completed: unfinished" in render_report(tmp_path, killed)


def test_failed_report_leaves_output_unchanged(runs, tmp_path):
    out = tmp_path / "page.html"
    assert (
        run_cli_json("report", runs["vdp"].directory, "--out", out)["bytes"] == out.stat().st_size
    )
    before = out.read_bytes()
    assert "--force" in run_cli("report", runs["ring"].directory, "--out", out, status=2).stderr
    with pytest.raises(api.InputError, match="gone does not exist"):
        api.report(tmp_path / "gone", out=out, force=True)
    with pytest.raises(api.InputError, match="1 to 8 runs, not 9"):
        api.report(*[runs["vdp"]] * 9, out=out, force=True)
    assert list(tmp_path.iterdir()) == [out]
    assert out.read_bytes() == before
