"""The rules that need no interpretation of the senses: pulse shapes, and endless loops."""

from collections.abc import Iterable, Iterator

from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.leads import ATRIUM, VENTRICLE, Leads
from paceloop_tools.analysis.metrics.timing_rules.cycle_model import LOOP_BEAT_COUNT, LOOP_PVARP_MS
from paceloop_tools.analysis.metrics.timing_rules.events import (
    ADJECTIVES,
    TOLERANCE_MS,
    EventStream,
    LeadEvent,
    Rule,
    Violation,
    drop_evoked_responses,
)

OUTPUT_TOLERANCE = 0.1  # of the programmed width and amplitude
MAX_LOOP_BEAT_COUNT = 32


def check_endless_loops(stream: EventStream, settings: Settings) -> tuple[list[Violation], int]:
    """Return a violation for each loop that lasts too long, and the number that were ended.

    In a loop, each cycle is paced at the upper rate and has one atrial sense, which is early
    enough for a retrograde wave and keeps its distance from the last pace.
    """
    upper_ms, violations, ended_count = 6e4 / settings.upper_rate_bpm, [], 0
    start_ms, beat_count, coupling_ms, senses_ms = 0.0, 0, 0.0, list[float]()
    for time_ms, is_sense, chamber, *_ in drop_evoked_responses(stream.events):
        if chamber == ATRIUM:
            senses_ms += [time_ms - start_ms] * is_sense
            continue
        is_coupled = bool(senses_ms) and abs(senses_ms[0] - coupling_ms) <= TOLERANCE_MS
        is_at_upper_rate = not is_sense and abs(time_ms - start_ms - upper_ms) <= TOLERANCE_MS
        if is_at_upper_rate and len(senses_ms) == 1 and senses_ms[0] < LOOP_PVARP_MS - TOLERANCE_MS:
            beat_count, coupling_ms = (
                (beat_count + 1, coupling_ms) if is_coupled else (1, senses_ms[0])
            )
        else:
            ended_count += is_coupled and beat_count >= LOOP_BEAT_COUNT - 1
            beat_count = 0
        if beat_count == MAX_LOOP_BEAT_COUNT + 1:
            message = f"an endless loop at the upper rate outlasted {MAX_LOOP_BEAT_COUNT} beats"
            details = VENTRICLE, None, None, message, ("loop",)
            violations.append(Violation(Rule.PMT_TERMINATION, time_ms, *details))
        start_ms, senses_ms = time_ms, []
    return violations, ended_count


def check_output(
    events: Iterable[LeadEvent], settings: Settings, leads: Leads
) -> Iterator[Violation]:
    """Yield the first wrong width and the first wrong amplitude of each chamber."""
    for chamber in settings.paced_chambers:
        paces = [event for event in events if event.chamber == chamber and not event.is_sense]
        for field, unit, expected in (
            ("width_ms", "ms", settings.get_pulse_width_ms(chamber)),
            ("amplitude", leads.injectors.unit, settings.get_amplitude(chamber, leads.injectors)),
        ):
            for pace in paces:
                actual = getattr(pace, field)
                if actual is not None and abs(actual - expected) > OUTPUT_TOLERANCE * expected:
                    values = f"{field} = {actual:.4g} {unit}, not {expected:g}"
                    message = f"{ADJECTIVES[chamber]} pulse has {values}"
                    widths = (expected, actual) if field == "width_ms" else (None, None)
                    details = chamber, widths[0], widths[1], message, ("output",)
                    yield Violation(Rule.OUTPUT, pace.time_ms, *details)
                    break
