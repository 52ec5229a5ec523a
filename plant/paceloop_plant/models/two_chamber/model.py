"""Two chambers on one sheet, with their nodes, script and leads."""

import math

import numpy as np

from paceloop_plant.leads.electrogram import compute_ecg_weights, compute_electrogram_weights
from paceloop_plant.leads.lead_groups import build_lead_groups, list_current_gains
from paceloop_plant.leads.pacing_output import Polarisation, Resampler, list_constant_runs
from paceloop_plant.leads.sensing_lead import SensingLead
from paceloop_plant.models.chambers.noise import list_interference_senses
from paceloop_plant.models.chambers.script import Script
from paceloop_plant.models.interface import NO_ACTIVITY, Activation, Activity, PlantModel
from paceloop_plant.models.sheet.stimulated_sheet import StimulatedSheet
from paceloop_plant.models.two_chamber.conduction_system import ConductionSystem
from paceloop_plant.models.two_chamber.geometry import ChamberGeometry
from paceloop_plant.random_streams import create_random_stream
from paceloop_plant.scenario.schema import Scenario
from paceloop_protocol.array_types import Floats, Ints
from paceloop_protocol.messages import Beat

_SAMPLE_MS = 1.0  # of the amplifiers
_SEGMENT_SAMPLES = 10  # per segment; the nodes fire once per segment
_ECG_STRIDE = 4  # samples of the amplifiers per sample of the ECG
_RECOVERED_MV = -70.0  # close to 90% repolarised


class TwoChamberModel(PlantModel):
    """The plant of a `[tissue]` table with an `[atrium]`. The field is the voltage in mV.

    Under `tissue.time_scale`, a solver step spans several steps of the injectors, so that paces
    keep their resolution.
    """

    def __init__(self, scenario: Scenario, seed: int, rng: np.random.Generator | None) -> None:
        super().__init__()
        assert scenario.tissue
        self._chambers = chambers = ChamberGeometry(scenario)
        self._nodes = ConductionSystem(scenario, seed, chambers)
        self._tables = tables = list(scenario.leads.get_implanted_leads().values())
        channels = [chambers.get_patch_cells(table.cell, table.radius) for table in tables]
        channels += self._nodes.channels
        self._tissue = tissue = StimulatedSheet(scenario, channels, seed, rng)
        self.sheet = tissue.sheet
        self.shape, self.events = tissue.shape, tissue.events
        self.sensors, self.injectors = build_lead_groups(scenario)

        ratio = math.ceil(scenario.tissue.time_scale)
        self.steps_per_tick, self._step_ms = tissue.steps_per_tick * ratio, tissue.step_ms / ratio
        self._steps = 0  # of the injectors, from the start of the free run
        self._current_gains = np.array(list_current_gains(scenario), np.float32)
        self._drive_gain = scenario.tissue.time_scale / ratio  # a pulse keeps its charge
        self._polarisation = Polarisation(tables, self._step_ms)
        self._resamplers = Resampler(ratio, len(tables)), Resampler(ratio, len(tables))
        self._ratio, self._pulse_end_steps = ratio, [-1] * len(tables)
        self._drive = np.zeros((tissue.steps_per_tick, len(channels)), np.float32)

        self._sample_steps = max(round(_SAMPLE_MS / tissue.step_ms), 1)
        self._sample_count, self._sampled_ms = 0, 0.0
        sample_ms, tick_ms = self._sample_steps * tissue.step_ms, scenario.loop.tick_ms
        self._leads = []
        self._weights = np.zeros((len(tables), len(self.field)), np.float32)
        for index, table in enumerate(tables):
            faults = scenario.list_sensing_faults(index)
            lead_rng = create_random_stream(seed, f"oversensing {index}")
            self._leads.append(SensingLead(table, faults, sample_ms, tick_ms, lead_rng))
            is_near = chambers.get_chamber_mask(table.cell)
            gains = table.gain * np.where(is_near, 1, table.far_field)
            self._weights[index] = compute_electrogram_weights(
                tissue.sheet.tissue, table.cell, gains
            )
        self._ecg_weights = compute_ecg_weights(tissue.sheet.tissue).astype(np.float32)
        signals = [event for event in scenario.script if event.kind != "beat"]
        self._signals = Script([*list_interference_senses(scenario), *signals])
        self._site_cells = [chambers.get_cell_index(at) for at in self._nodes.sites]
        self._is_monitored = np.zeros(len(self.field), bool)
        self._is_monitored[[*self._site_cells, *chambers.probe_cells]] = True
        self._excited: set[int] = set()  # probe cells that have not recovered
        self._origin_ms = math.inf  # so that no episode is active in the free run

    @property
    def field(self) -> Floats:
        """The membrane voltage of each cell in mV."""
        return self._tissue.sheet.voltage_mv

    def read_sensors(self) -> Floats:
        """Return each lead's peak electrogram deflection or membrane voltage, in mV."""
        values = [
            self.field[self._chambers.get_cell_index(table.cell)]
            if table.signal == "membrane"
            else lead.peak_mv
            for table, lead in zip(self._tables, self._leads, strict=True)
        ]
        return np.array(values, np.float32)

    def read_electrogram(self, times_ms: range) -> Floats:
        """Return each lead's signal in mV at `times_ms`."""
        offsets_ms = np.array(times_ms) - (self._sampled_ms - self._tissue.origin_ms)
        return np.array([lead.interpolate_mv(offsets_ms) for lead in self._leads], np.float32)

    def start_clock(self) -> None:
        """Make the present time tick 0."""
        self._tissue.start_clock()
        self._origin_ms = self._tissue.origin_ms
        # The free run may have ended within a solver step.
        self._steps -= self._steps % self._ratio
        count = len(self._leads)
        self._resamplers = Resampler(self._ratio, count), Resampler(self._ratio, count)
        self.activations.clear()
        self._signals.start()
        self._nodes.script.start()
        for lead in self._leads:
            lead.start_clock(self._origin_ms)

    def advance(self, currents: Floats) -> Activity:
        """Apply `currents` (steps, injectors), in their unit. Sense amplifiers detect the beats."""
        if not currents.any():
            return self.advance_without_current(currents)
        currents = currents * self._current_gains
        self._report_paces(currents)
        return self._advance(currents, self._polarisation.apply_fading(currents, self._steps), True)

    def advance_without_current(self, zero_currents: Floats) -> Activity:
        """Do as `advance`, given that all of `zero_currents` is 0."""
        return self._advance(zero_currents, zero_currents, False)

    def _advance(self, currents: Floats, faded: Floats, has_current: bool) -> Activity:
        self._steps += len(currents)
        is_pacing = has_current or self._resamplers[0].has_pending_current
        currents = self._resamplers[0].sum_groups(currents, is_pacing)
        faded = self._resamplers[1].sum_groups(faded, is_pacing)
        beats: list[tuple[Ints, Floats]] = []
        sensed: list[Beat] = []
        segment_steps = _SEGMENT_SAMPLES * self._sample_steps
        for first in range(0, len(currents) or 1, segment_steps):
            rows = slice(first, first + segment_steps)
            drive = self._prepare_drive(faded[rows], is_pacing)
            self._advance_segment(drive, currents[rows] if is_pacing else None, beats, sensed)
        self._play_signals(self._steps * self._step_ms - self._origin_ms, sensed)
        if not beats:
            return NO_ACTIVITY._replace(sensed=sensed) if sensed else NO_ACTIVITY
        cells, times_ms = map(np.concatenate, zip(*beats, strict=True))
        return Activity(cells, times_ms - self._tissue.origin_ms, sensed)

    def _prepare_drive(self, currents: Floats, is_pacing: bool) -> Floats:
        tissue, count, drive = self._tissue, len(self._leads), self._drive[: len(currents)]
        drive.fill(0)
        if is_pacing:
            drive[:, :count] = currents * self._drive_gain
        for cell, cause, time_ms in self._nodes.apply_stimuli(
            drive[:, count:], tissue.sheet.step_count, tissue.step_ms, self._origin_ms
        ):
            self._record_activation(cell, cause, time_ms)
        return drive

    def _advance_segment(
        self,
        drive: Floats,
        currents: Floats | None,
        beats: list[tuple[Ints, Floats]],
        sensed: list[Beat],
    ) -> None:
        tissue, field, start = self._tissue, self.field, 0
        first_step, step_ms = tissue.sheet.step_count, tissue.step_ms
        next_sample = self._sample_steps - first_step % self._sample_steps
        for end in range(next_sample, (len(drive) or 1) + self._sample_steps, self._sample_steps):
            activations = tissue.advance(drive[start:end])
            time_ms = tissue.sheet.step_count * step_ms
            if len(activations[0]):
                beats.append(activations)
                self._handle_activations(*activations)
            if currents is not None:
                for lead, total in zip(self._leads, currents[start:end].sum(0), strict=True):
                    if total:
                        lead.add_pacing_artefact(float(total) * self._step_ms, time_ms)
            if end <= len(drive):
                self._sample_leads(field, time_ms, sensed)
            start = end

    def _sample_leads(self, field: Floats, time_ms: float, sensed: list[Beat]) -> None:
        leads, run_ms = self._leads, time_ms - self._origin_ms
        self._sampled_ms = time_ms
        if self._signals.due_ms < run_ms:
            self._play_signals(run_ms, sensed)
        artefacts_mv = sum([lead.artefact_mv for lead in leads])
        for sensor, field_mv in enumerate(self._weights.dot(field).tolist()):
            if leads[sensor].detect_beat(field_mv, artefacts_mv, time_ms):
                sensed.append(Beat(sensor, time_ms - self._tissue.origin_ms))
        for cell in tuple(self._excited):
            if field.item(cell) < _RECOVERED_MV:
                self._excited.remove(cell)
                self._record_activation(cell, "recovered", time_ms)
        self._sample_count += 1
        if self.samples_ecg and not self._sample_count % _ECG_STRIDE:
            self.ecg.append((run_ms, float(self._ecg_weights.dot(field))))

    def _play_signals(self, until_ms: float, sensed: list[Beat]) -> None:
        while (time_ms := self._signals.due_ms) < until_ms:
            event = self._signals.pop_event()
            sensor, is_raw = self.sensors.names.index(event.chamber), event.kind == "sense"
            self._leads[sensor].add_triangle(time_ms, event.amplitude_mv, is_raw)
            if is_raw:
                sensed.append(Beat(sensor, time_ms))

    def _report_paces(self, currents: Floats) -> None:
        for index, chamber in enumerate(self.injectors.names):
            for first, end, current in list_constant_runs(currents[:, index]):
                if current:
                    if (step := self._steps + first) != self._pulse_end_steps[index]:
                        self._report_anchor(chamber, "pace", step * self._step_ms)
                    self._pulse_end_steps[index] = self._steps + end

    def _report_anchor(self, chamber: str, kind: str, time_ms: float) -> None:
        for script in (self._signals, self._nodes.script):
            script.handle_anchor(chamber, kind, time_ms - self._origin_ms)

    def _handle_activations(self, cells: Ints, times_ms: Floats) -> None:
        for index in self._is_monitored[cells].nonzero()[0].tolist():
            cell, time_ms = int(cells[index]), float(times_ms[index])
            if cell in self._chambers.probe_cells:
                self._excited.add(cell)
                self._record_activation(cell, "beat", time_ms)
                self._report_anchor(self._chambers.get_chamber_name(cell), "beat", time_ms)
            for site, site_cell in enumerate(self._site_cells):
                if site_cell == cell:
                    self._nodes.handle_activation(site, time_ms)

    def _record_activation(self, cell: int, kind: str, time_ms: float) -> None:
        chamber = self._chambers.get_chamber_name(cell)
        self.activations.append(Activation(chamber, kind, time_ms - self._tissue.origin_ms))
