"""An ONNX model, run by ONNX Runtime, that steers `vdp` onto its reference.

The model takes [x, y, forcing, next x, next y] and gives the current. Any framework can export
one. Run as a script, this file fits a small one to the data of `reservoirpy_controller.py`:

    python examples/onnx_controller.py vdp.npz vdp.onnx
    paceloop run vdp --controller examples/onnx_controller.py:Onnx \\
        --param model=vdp.onnx --param data=vdp.npz
"""

import sys

import numpy as np
import onnxruntime

from paceloop import Currents, Leads, Reading, Reference


class Onnx:
    def __init__(self, leads: Leads, model: str, data: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a thread pool would spin on the plant's core
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.reference, self.tick_ms = Reference.from_arrays(np.load(data)), leads.tick_ms
        self.step(Reading(0, 0.0, np.zeros(len(leads.sensors))))  # the first call is the slowest

    def step(self, reading: Reading) -> Currents:
        goal = self.reference.at(reading.time_ms + self.tick_ms)
        inputs = np.concatenate([reading.sensors, goal], dtype=np.float32)
        [currents] = self.session.run(None, {"inputs": inputs[None]})
        return Currents.held(currents)


def fit(data: str, model: str) -> None:
    """A linear inverse model, by least squares."""
    import onnx

    run = np.load(data)
    inputs = np.hstack([run["sensors"][:-1], run["sensors"][1:, :2]])
    weights = np.linalg.lstsq(inputs, run["currents"][:-1], rcond=None)[0]
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        inverse (float[1, 5] inputs) => (float[1, 1] currents) {
            currents = MatMul(inputs, weights)
        }
    """)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(graph, model)


if __name__ == "__main__":
    fit(*sys.argv[1:])
