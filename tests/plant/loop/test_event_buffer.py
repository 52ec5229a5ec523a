"""Rate limiting of logged events."""

from paceloop_plant.log.schema import STREAMS
from paceloop_plant.loop.event_buffer import EventBuffer
from paceloop_protocol.events import Event


def drain_rows(events, flush_ticks=()):
    buffer, rows = EventBuffer(), []
    for tick, event in enumerate(events):
        buffer.add(tick, [event])
        if tick in flush_ticks:
            rows += buffer.drain_batch()[0]
    buffer.close_window()
    rows += buffer.drain_batch()[0]
    return [dict(zip(STREAMS["events"], row, strict=True)) for row in rows]


def test_rows_do_not_depend_on_flush_times():
    events = [Event("stale", "")] * 50
    assert drain_rows(events, flush_ticks=(5, 19, 30)) == drain_rows(events)


def test_departures_share_a_row_only_with_the_same_role():
    rows = drain_rows([Event("left", "", "shadow")] * 30 + [Event("left", "", "active")])
    expected = [("shadow", 1)] * 19 + [("active", 1), ("shadow", 11)]
    assert [(row["role"], row["count"]) for row in rows] == expected


def test_every_promotion_has_its_own_row():
    rows = drain_rows([Event("promoted", "", "standby")] * 30)
    assert [row["tick"] for row in rows] == list(range(30))
