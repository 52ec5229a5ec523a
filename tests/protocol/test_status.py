"""The classification of tick statuses."""

import re
from pathlib import Path

from paceloop_protocol.status import TickStatus, classify_answer, is_miss, is_overrun


def test_classification_matches_the_protocol_page():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (miss|overrun) \|", page, re.MULTILINE)
    for kind, predicate in (("miss", is_miss), ("overrun", is_overrun)):
        cells = " ".join(cell for cell, row_kind in rows if row_kind == kind)
        assert set(filter(predicate, TickStatus)) == set(re.findall(r"\w+", cells))


def test_link_status_takes_precedence_over_the_budget():
    assert [classify_answer(delay_ms, 5.0) for delay_ms in (5.0, 5.001)] == ["applied", "late"]
    assert classify_answer(0.0, 5.0, TickStatus.CURRENTS_DROPPED) == "currents_dropped"
