"""The workloads in pyquagga, wired as a user would. Only the count of memory looks inside."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pyquagga
from benchmarks import timing
from benchmarks.workloads import LEARNING_RATE, Convnet, Mlp, OwnCell, Problem, Recurrent
from pyquagga.blocks import (
    AddBlock,
    BatchNormBlock,
    CompositeBlock,
    ConvolutionBlock,
    DotBlock,
    DropoutBlock,
    GruBlock,
    HorizontalStackBlock,
    LstmBlock,
    MaxPoolingBlock,
    MultiplyBlock,
    NonlinearityBlock,
    ParameterContainer,
    ReshapeBlock,
    RowSlicingBlock,
    SequencerBlock,
    SequentialHorizontalStackBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.cuda._memory import DeviceMemory, release_idle_memory
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.utils import List

PRECISIONS = ("fp32", "tf32", "mixed")


def measure(problem: Problem, device: str, precision: str, budget: float = timing.BUDGET) -> timing.Outcome:
    # A new thread has a default stream of its own, with no scratch memory that another model has grown.
    build = partial(Trainer, problem, device, precision)
    return timing.measure(build, release_idle_memory, budget, own_thread=True)


class Trainer:
    def __init__(self, problem: Problem, device: str, precision: str) -> None:
        pyquagga.processor_type, pyquagga.precision = device, precision
        self._device = device
        gc.collect()  # Garbage that was freed later would be taken off this model's count.
        self._bytes_before = _device_bytes()
        parameters = ParameterContainer(**{name: {"init": w.view} for name, w in problem.weights.items()})
        blocks = _BUILDERS[type(problem.workload)](problem.workload, parameters, problem)
        self._model = pyquagga.Model([parameters, *blocks])
        self._loss_block = blocks[-1]
        self._adam = AdamStep(
            parameters.trainable_parameters.values(),
            FixedValuePolicy(LEARNING_RATE),
            epsilon_inside_root=False,
        )
        self._context = Context.default()

    def step(self) -> None:
        self._model.fprop()
        self._model.bprop()
        self._adam.notify()

    def synchronize(self) -> None:
        self._context.synchronize()

    def loss(self) -> float:
        self._loss_block.calculate_loss(self._context)
        self.synchronize()
        return float(self._loss_block.loss)

    def peak_bytes(self) -> int | None:
        # A static graph keeps all that it ever needs, so what is held now is the peak. This includes
        # scratch memory and, as PyTorch's figure does, cuBLAS's workspace.
        return None if self._device == "cpu" else _device_bytes() - self._bytes_before


def _device_bytes() -> int:
    return sum(each.nbytes for each in gc.get_objects() if type(each) is DeviceMemory)


def _recurrent(spec: Recurrent, p: ParameterContainer, problem: Problem) -> list[Any]:
    zeros = Connector(Matrix.empty(spec.batch, spec.hidden))
    blocks: list[Any] = [RowSlicingBlock(p["embedding"], _constant(problem.inputs))]
    x = blocks[-1].output
    for layer in range(spec.layers):
        for direction in spec.directions:
            cell, params, states, options = _cell(spec, p, f"{direction}{layer}")
            starts, reverse = [zeros] * len(states), direction == "reverse"
            blocks.append(SequencerBlock(cell, params, [x, None], ["h"], states, starts, reverse, **options))
        x = blocks[-1].h
        if spec.bidirectional:
            blocks.append(SequentialHorizontalStackBlock(blocks[-2].h, x))
            x = blocks[-1].output
    return [*blocks, *_softmax_at_every_step(p, x, problem)]


def _cell(
    spec: Recurrent, p: ParameterContainer, name: str
) -> tuple[Any, list[Any], list[str], dict[str, Any]]:
    """A layer's block class, its arguments before x, the names of its states, and its options."""
    params = [p[f"{name}.W"], p[f"{name}.R"], p[f"{name}.b"], None]
    if spec.cell == "gru":
        return GruBlock, params, ["h"], {"recurrent_bias": p[f"{name}.recurrent_bias"]}
    return LstmBlock, params, ["c", "h"], {}


def _own_cell(spec: OwnCell, p: ParameterContainer, problem: Problem) -> list[Any]:
    zeros = Connector(Matrix.empty(spec.batch, spec.hidden))
    embedding = RowSlicingBlock(p["embedding"], _constant(problem.inputs))
    layer = SequencerBlock(_GatedCell, [p], [embedding.output], ["h"], ["h"], [zeros])
    return [embedding, layer, *_softmax_at_every_step(p, layer.h, problem)]


class _GatedCell(CompositeBlock):
    def __init__(self, p: ParameterContainer, x: Connector, prev_h: Connector) -> None:
        x_and_h = HorizontalStackBlock(x, prev_h).output
        f = NonlinearityBlock(DotBlock(p["forget.W"], p["forget.b"], x_and_h).output, "sigmoid").output
        x_and_fh = HorizontalStackBlock(x, MultiplyBlock(f, prev_h).output).output
        new = NonlinearityBlock(DotBlock(p["new.W"], p["new.b"], x_and_fh).output, "tanh").output
        change = AddBlock(new, prev_h, weights=[1, -1]).output
        self.h = AddBlock(prev_h, MultiplyBlock(f, change).output).output


def _softmax_at_every_step(p: ParameterContainer, x: List, problem: Problem) -> list[Any]:
    labels = _constant(problem.labels)
    scores = SequencerBlock(DotBlock, [p["output.W"], p["output.b"]], [x], ["output"])
    targets = List([labels[:, t] for t in range(len(x))])
    return [scores, SequencerBlock(SoftmaxCeBlock, [], [scores.output, targets], reduction="mean")]


def _mlp(spec: Mlp, p: ParameterContainer, problem: Problem) -> list[Any]:
    blocks: list[Any] = []
    x = _constant(problem.inputs)
    for layer, probability in enumerate(spec.dropouts):
        if layer:
            blocks.append(NonlinearityBlock(x, "relu"))
            x = blocks[-1].output
        dropout = DropoutBlock(probability, x, inverted=True)
        blocks += [dropout, DotBlock(p[f"dense{layer}.W"], p[f"dense{layer}.b"], dropout.output)]
        x = blocks[-1].output
    return [*blocks, SoftmaxCeBlock(x, _constant(problem.labels), reduction="mean")]


def _convnet(spec: Convnet, p: ParameterContainer, problem: Problem) -> list[Any]:
    blocks: list[Any] = []
    x = _constant(problem.inputs)
    for stage in spec.stages:
        blocks.append(ConvolutionBlock(p[f"convolution{stage}.W"], None, x, padding=1))
        blocks.append(BatchNormBlock(p[f"norm{stage}.W"], p[f"norm{stage}.b"], blocks[-1].output))
        blocks.append(NonlinearityBlock(blocks[-1].output, "relu"))
        blocks.append(MaxPoolingBlock(blocks[-1].output, 2))
        x = blocks[-1].output
    blocks.append(ReshapeBlock(x, (spec.batch, spec.features)))
    blocks.append(DotBlock(p["output.W"], p["output.b"], blocks[-1].output))
    return [*blocks, SoftmaxCeBlock(blocks[-1].output, _constant(problem.labels), reduction="mean")]


def _constant(values: Any) -> Connector:
    return Connector(Matrix.from_npa(np.ascontiguousarray(values)))


# Each returns its blocks in order, ending with the loss.
_BUILDERS: dict[type, Callable[..., list[Any]]] = {
    Recurrent: _recurrent,
    OwnCell: _own_cell,
    Mlp: _mlp,
    Convnet: _convnet,
}
