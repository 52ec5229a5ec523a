"""The interface of a training objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from paceloop_controller.network.input_encoder import InputEncoder
from paceloop_controller.network.model import NetworkModel
from paceloop_controller.network.network import Network
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.leads import Leads
from paceloop_protocol.reference import Reference
from paceloop_tools.training.dataset import Dataset
from paceloop_tools.training.regression.batches import Examples


@dataclass(frozen=True)
class Objective(ABC):
    """A regression task on `data`. `delay_ticks` and `difference` are those of the design."""

    data: Dataset
    delay_ticks: int
    difference: bool = False

    @property
    @abstractmethod
    def input_encoder(self) -> InputEncoder:
        """The encoder of the network's inputs, both in training and in closed loop."""

    @property
    @abstractmethod
    def reference(self) -> Reference | None:
        """The reference that the model stores, if any."""

    @abstractmethod
    def iter_examples(self, run: RunLog) -> Examples:
        """Yield consecutive float32 chunks of inputs and targets, each with one row per tick."""

    @abstractmethod
    def check_data(self) -> None:
        """Raise `InputError` if the runs of `data` do not suit this objective."""

    @abstractmethod
    def build_model(self, network: Network, notes: Mapping[str, Any]) -> NetworkModel:
        """Return the controller model that decodes the outputs of the trained `network`."""

    @property
    def leads(self) -> Leads:
        """The leads of `data`."""
        return self.data.leads

    @property
    def input_count(self) -> int:
        """The number of input columns."""
        return self.input_encoder.count_inputs(len(self.leads.sensors))

    @property
    def output_count(self) -> int:
        """The number of target columns: by default, one per injector."""
        return len(self.leads.injectors)

    def count_varying_outputs(self) -> int:
        """Return the number of outputs whose readout is more than a constant."""
        return self.output_count

    def iter_runs(self) -> Iterator[Examples]:
        """Yield the examples of each run of `data`."""
        return map(self.iter_examples, self.data.runs)
