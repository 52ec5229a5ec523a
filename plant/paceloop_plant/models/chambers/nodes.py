"""Timer models of the foci and the AV node. Times are in ms from the start of the free run.

A node only requests a stimulus. The heart decides whether a beat follows, and reports it back.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.chamber_schema import AvNodeTable, FocusTable, PrematureTable
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.leads import ATRIUM, VENTRICLE

_OWN_BEAT_MS = 20.0  # a beat this soon after firing is the focus's own


class Site(NamedTuple):
    """Where a node observes and stimulates: `chamber` without tissue, the cell `at` with it."""

    chamber: str
    at: tuple[int, int] | None


class Firing(NamedTuple):
    """A stimulus that a node requests."""

    time_ms: float
    site: int  # an index into `Node.sites`
    cause: str


class Node(Protocol):
    """A timer that observes and stimulates its `sites`."""

    sites: Sequence[Site]

    def handle_activation(self, site: int, time_ms: float) -> None:
        """Process a beat at `site`, at `time_ms`."""

    def get_due_ms(self, now_ms: float, origin_ms: float) -> float:
        """Return the time of the next firing, or infinity. Tick 0 was at `origin_ms`."""

    def pop_firing(self, time_ms: float) -> Firing:
        """Remove and return the firing that is due at `time_ms`."""


class Focus:
    """The sinus node or an escape focus. A wave from elsewhere restarts its interval."""

    def __init__(
        self, table: FocusTable, chamber: str, cause: str, rng: np.random.Generator
    ) -> None:
        self.sites: Sequence[Site] = [Site(chamber, table.at)]
        self._table, self._cause, self._rng = table, cause, rng
        self._fired_ms = -math.inf
        self._since_ms = self._deviations = 0.0

    def handle_activation(self, site: int, time_ms: float) -> None:
        """Restart the interval at `time_ms`, unless the focus caused the beat."""
        if time_ms > self._fired_ms + _OWN_BEAT_MS:
            self._since_ms = time_ms

    def get_due_ms(self, now_ms: float, origin_ms: float) -> float:
        """Return the end of the interval, at the rate that applies at `now_ms`."""
        rate_bpm, variability = self._table.rate_bpm, self._table.variability
        for episode in self._table.episode:
            if episode.is_active(now_ms - origin_ms):
                source = self._table if episode.variability is None else episode
                rate_bpm, variability = episode.rate_bpm, source.variability or 0.0
        if not rate_bpm:
            return math.inf
        return max(self._since_ms + (1 + variability * self._deviations) * 6e4 / rate_bpm, now_ms)

    def pop_firing(self, time_ms: float) -> Firing:
        """Fire at `time_ms`, and draw the next interval."""
        self._fired_ms = self._since_ms = time_ms
        self._deviations = min(max(self._rng.standard_normal(), -3.0), 3.0)
        return Firing(time_ms, 0, self._cause)


class PrematureFocus:
    """Fires with `table.probability`, a coupling interval after a beat that it did not cause."""

    def __init__(self, table: PrematureTable, rng: np.random.Generator) -> None:
        self.sites: Sequence[Site] = [Site(table.chamber or VENTRICLE, table.at)]
        self._table, self._rng = table, rng
        self._fired_ms, self._due_ms = -math.inf, math.inf

    def handle_activation(self, site: int, time_ms: float) -> None:
        """Draw whether and when to fire after the beat at `time_ms`."""
        self._due_ms = math.inf
        is_own = time_ms <= self._fired_ms + _OWN_BEAT_MS
        if not is_own and self._rng.random() < self._table.probability:
            self._due_ms = time_ms + self._rng.uniform(*self._table.coupling_ms)

    def get_due_ms(self, now_ms: float, origin_ms: float) -> float:
        """Return the end of the coupling interval."""
        return self._due_ms

    def pop_firing(self, time_ms: float) -> Firing:
        """Fire at `time_ms`."""
        self._fired_ms, self._due_ms = time_ms, math.inf
        return Firing(time_ms, 0, "premature")


class AvNode:
    """One pathway from site 0, in the atrium, to site 1. Its delay falls as it recovers.

    A wave that enters and cannot leave still makes it refractory (concealed conduction), and
    waves from both ends annihilate.
    """

    def __init__(self, table: AvNodeTable) -> None:
        self.sites: Sequence[Site] = [
            Site(ATRIUM, table.atrium_at),
            Site(VENTRICLE, table.ventricle_at),
        ]
        self._table = table
        self._exit_ms = -math.inf  # when the last wave left, or will
        self._exit_site: int | None = None  # None: no wave is about to leave

    def handle_activation(self, site: int, time_ms: float) -> None:
        """Let a wave enter at `site` at `time_ms`, unless the node is refractory."""
        table = self._table
        if self._exit_site == site:
            self._exit_site = None
        if (rested_ms := time_ms - self._exit_ms - table.refractory_ms) < 0:
            return
        conducts = table.retrograde if site else table.forward
        delay_ms = table.retrograde_delay_ms if site and conducts else table.delay_ms
        delay_ms += table.decrement_ms * math.exp(-rested_ms / table.recovery_ms)
        self._exit_ms = time_ms + delay_ms
        if conducts:
            self._exit_site = 1 - site

    def get_due_ms(self, now_ms: float, origin_ms: float) -> float:
        """Return when a wave leaves at the far end."""
        return math.inf if self._exit_site is None else self._exit_ms

    def pop_firing(self, time_ms: float) -> Firing:
        """Let the wave leave at `time_ms`."""
        site, self._exit_site = self._exit_site or 0, None
        return Firing(time_ms, site, "conducted" if site else "retrograde")


def create_nodes(scenario: Scenario, seed: int) -> list[Node]:
    """Return the nodes of `scenario`, each with its own random stream from `seed`."""
    foci = (("sinus", ATRIUM, scenario.sinus), ("escape", VENTRICLE, scenario.escape))
    nodes: list[Node] = [
        Focus(table, chamber, name, create_random_stream(seed, name))
        for name, chamber, table in foci
        if table
    ]
    for index, premature in enumerate(scenario.premature):
        nodes.append(PrematureFocus(premature, create_random_stream(seed, f"premature {index}")))
    if scenario.av_node:
        nodes.append(AvNode(scenario.av_node))
    return nodes
