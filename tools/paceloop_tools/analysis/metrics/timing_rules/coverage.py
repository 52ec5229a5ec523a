"""The rules and edges that settings have, and those that an event exercises."""

from paceloop_controller.pacemakers.settings import Settings
from paceloop_protocol.leads import ATRIUM, VENTRICLE
from paceloop_tools.analysis.metrics.timing_rules.cycle_model import (
    LOOP_PVARP_MS,
    Cycle,
    CycleModel,
)
from paceloop_tools.analysis.metrics.timing_rules.events import TOLERANCE_MS, Rule

_EDGE_WIDTH_MS = 10.0  # beyond the tolerance: a sense this close to an edge exercises it
_PERIOD_RULES = (Rule.VRP, Rule.ARP, Rule.PVARP, Rule.BLANKING)


def list_rules(settings: Settings) -> list[Rule]:
    """Return the rules that can move or cancel a pace under `settings`."""
    sensed, is_dual_paced = settings.sensed_chambers, len(settings.paced_chambers) == 2
    lower_ms, upper_ms = 6e4 / settings.lower_rate_bpm, 6e4 / settings.upper_rate_bpm
    av_ms = settings.min_av_delay_ms if settings.dynamic_av_delay else settings.av_delay_ms
    shortest_tracked_ms = settings.pvarp_ms + av_ms + settings.sensed_av_offset_ms
    margin_ms = 2 * TOLERANCE_MS + 2
    atrial_escape_ms = lower_ms - settings.av_delay_ms * is_dual_paced
    has_crosstalk = is_dual_paced and bool(sensed)
    is_smoothed = settings.rate_smoothing_down_percent or (
        settings.rate_smoothing_up_percent and settings.is_tracking
    )
    reaches_upper_rate = settings.is_tracking and shortest_tracked_ms + margin_ms < upper_ms
    can_loop = (
        reaches_upper_rate
        and settings.pvarp_ms + 2 * margin_ms < LOOP_PVARP_MS
        and not settings.rate_smoothing_up_percent
    )
    applies = {
        Rule.LOWER_RATE: True,
        Rule.UPPER_RATE: reaches_upper_rate,
        Rule.AV_DELAY: is_dual_paced or settings.is_tracking,
        Rule.INHIBITION: sensed and not settings.is_triggered,
        Rule.TRIGGER: settings.is_triggered,
        Rule.ASYNCHRONOUS: not sensed,
        Rule.VRP: VENTRICLE in sensed,
        Rule.ARP: sensed == (ATRIUM,),
        Rule.PVARP: len(sensed) == 2,
        Rule.BLANKING: has_crosstalk and settings.blanking_ms > margin_ms,
        Rule.PVC: len(sensed) == 2 and settings.vrp_ms + margin_ms < atrial_escape_ms,
        Rule.HYSTERESIS: settings.hysteresis_bpm,
        Rule.RATE_SMOOTHING: is_smoothed and upper_ms + margin_ms < lower_ms,
        Rule.SAFETY_PACING: settings.safety_pacing,
        Rule.PMT_TERMINATION: settings.pmt_termination and can_loop,
        Rule.NOISE_RESPONSE: settings.noise_response,
        Rule.MODE_SWITCH: settings.mode_switch,
        Rule.RATE_RESPONSE: settings.is_rate_responsive,
        Rule.OUTPUT: True,
    }
    return [rule for rule in Rule if applies.get(rule)]


def list_edges(settings: Settings) -> list[str]:
    """Return the names of the edges of the periods of `settings`."""
    rules = list_rules(settings)
    periods = [rule for rule in _PERIOD_RULES if rule in rules]
    if settings.pvarp_extension_ms:
        periods.append(Rule.PVC)
    edges = [_name_period_edge(rule, is_inside) for rule in periods for is_inside in (True, False)]
    if settings.sensed_chambers:
        edges += [_name_pace_edge(chamber) for chamber in settings.paced_chambers]
    return edges


def list_exercised(
    model: CycleModel, cycle: Cycle, chamber: str, time_ms: float, is_event: bool
) -> set[str]:
    """Return the rules and edges that test a sense that must be, or must not be, an event."""
    periods, names = model.list_periods(cycle, chamber), set[str]()
    period = max(periods, key=lambda period: period.end_ms)
    edge_ms = model.tolerance_ms + _EDGE_WIDTH_MS
    if abs(time_ms - period.end_ms) <= edge_ms:
        names.add(_name_period_edge(period.rule, not is_event))
    if not is_event:
        covering = [period.rule for period in periods if time_ms < period.end_ms]
        return names | {covering[0] if covering else Rule.NOISE_RESPONSE}
    names.add(Rule.INHIBITION)
    if chamber == VENTRICLE and cycle.atrial_ms is None:
        names.add(Rule.PVC)
    window = model.list_windows(cycle)[0]
    if -edge_ms <= window.compute_error_ms(time_ms) < -model.tolerance_ms:
        names.add(_name_pace_edge(window.chamber))
    return names


def _name_period_edge(rule: Rule, is_inside: bool) -> str:
    period = "the extended pvarp" if rule == Rule.PVC else rule
    return f"sense just {'inside' if is_inside else 'outside'} {period}"


def _name_pace_edge(chamber: str) -> str:
    return f"sense just before a pace in the {chamber}"
