"""One layer of a user's cell in one direction, as a pair of PyTorch operators."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyquagga._base.layout import Layout
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, WeightGradient
from pyquagga.backends._arguments import Path
from pyquagga.blocks._compiled import calls
from pyquagga.network._fields.cell import SizedCell
from pyquagga.torch._device import DTYPES, Device, layout_of


class Program:
    """A cell's plan. Its operators take tensors for `variables`, the initial states and `constants`."""

    def __init__(
        self, sized: SizedCell, *, has_dropout: bool, trains: bool, masked: bool, resets: bool
    ) -> None:
        trace = sized.trace(object.__new__(sized.cell), has_dropout=has_dropout)
        self.variables, self.constants = [*trace.inputs, *trace.parameters.values()], list(trace.noises)
        if resets:
            restarts = {name: Buffer(each.width, Extent.BATCH) for name, each in trace.states.items()}
            self.variables += restarts.values()
            self.constants.append(Buffer(1))
            trace = trace.with_resets(self.constants[-1], restarts)
        self.plan = plan = Plan(
            trace, [*self.variables, *trace.states.values()] if trains else (), masked=masked
        )
        self.constants += [plan.mask] if plan.mask else []
        given = {
            *self.variables,
            *self.constants,
            *(each for carry in plan.states.values() for each in carry),
        }
        forward, backward = (_buffers(steps) for steps in (plan.forward, plan.backward))
        # What the forward pass leaves for the backward one, besides the states.
        self.kept = [each for each in forward if each in backward and each not in given and not each.rows_of]


PROGRAMS: list[Program] = []  # An operator can take only a number.


@functools.cache
def number_of(cell: Any, options: tuple[Any, ...], inputs: int, width: int, **kind: bool) -> int:
    PROGRAMS.append(program := Program(SizedCell(cell, dict(options), inputs, width), **kind))
    return PROGRAMS.index(program)


def path_of(device: Device, loop: Loop, steps: int, rows: int) -> Path:
    elements = (steps + 1) * rows * max(buffer.width for buffer in loop.buffers)
    path: Path = device.run(
        "compiled_path", loop, DTYPES[device.real], device.precision, steps, rows, elements
    )
    return path


@torch.library.custom_op("pyquagga::cell", mutates_args=())
def run_cell(program: int, precision: str, reverse: bool, tensors: list[Tensor]) -> list[Tensor]:
    """Returns each state's T + 1 values, the initial one where the pass starts, and then what is kept."""
    layer = _Layer(program, precision, reverse, tensors)
    results = layer.new_results()
    for history, initial in zip(results, layer.initial, strict=False):
        history[-1 if reverse else 0] = initial
    layer.take(results)
    layer.run(layer.plan.forward)
    return results


@run_cell.register_fake
def _(*arguments: Any) -> list[Tensor]:
    return _Layer(*arguments).new_results()


@torch.library.custom_op("pyquagga::cell_backward", mutates_args=())
def _cell_backward(
    program: int,
    precision: str,
    reverse: bool,
    tensors: list[Tensor],
    results: list[Tensor],
    d_output: Tensor,
    d_finals: list[Tensor],
) -> list[Tensor]:
    """The gradients of the variables and of the initial states."""
    layer = _Layer(program, precision, reverse, tensors)
    plan, steps, variables = layer.plan, layer.sizes[0], layer.program.variables
    layer.take(results)
    layer.tensors[plan.gradients[plan.output]] = d_output.contiguous()
    layer.tensors |= {plan.gradients[each]: torch.zeros_like(layer.tensors[each]) for each in variables}
    # Step t reads a state's gradient from one of a pair of matrices, and leaves it in the other.
    first, last = (0, steps % 2) if reverse else ((steps - 1) % 2, 1)
    pairs = [layer.tensor(carry.before) for carry in plan.state_gradients.values()]
    for pair, gradient in zip(pairs, d_finals, strict=True):
        pair[first] = gradient
    layer.run(plan.backward)
    return [
        *(layer.tensors[plan.gradients[each]] for each in variables),
        *(pair[last].clone() for pair in pairs),
    ]


@_cell_backward.register_fake
def _(program: int, precision: str, reverse: bool, tensors: list[Tensor], *others: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in tensors[: len(tensors) - len(PROGRAMS[program].constants)]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *ctx.settings, tensors = inputs
    ctx.count, ctx.states = len(tensors), len(PROGRAMS[inputs[0]].plan.states)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[ctx.states :])
    ctx.save_for_backward(*tensors, *output)


def _backward(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    """Of any history but the first, only the last step has a use."""
    saved, reverse = ctx.saved_tensors, ctx.settings[2]
    tensors, results = list(saved[: ctx.count]), list(saved[ctx.count :])
    d_output = torch.zeros_like(results[0]) if gradients[0] is None else gradients[0]
    d_finals = [
        torch.zeros_like(history[0]) if i == 0 or gradient is None else gradient[0 if reverse else -1]
        for i, (history, gradient) in enumerate(zip(results, gradients[: ctx.states], strict=False))
    ]
    found = _cell_backward(
        *ctx.settings, tensors, results, d_output[:-1] if reverse else d_output[1:], d_finals
    )
    return None, None, None, [*found, *[None] * (ctx.count - len(found))]


run_cell.register_autograd(_backward, setup_context=_save)


class _Layer:
    """A program's buffers as tensors, which are made as its steps ask for them."""

    def __init__(self, program: int, precision: str, reverse: bool, tensors: Sequence[Tensor]) -> None:
        self.program, self._reverse, x = PROGRAMS[program], reverse, tensors[0]
        self.plan, self.sizes, self.device = (
            self.program.plan,
            x.shape[:2],
            Device(x.device, x.dtype, precision),
        )
        self.dtype, self.precision = DTYPES[x.dtype], precision
        first, last = len(self.program.variables), len(tensors) - len(self.program.constants)
        given = zip(
            [*self.program.variables, *self.program.constants],
            [*tensors[:first], *tensors[last:]],
            strict=True,
        )
        self.tensors, self.initial = (
            {buffer: each.contiguous() for buffer, each in given},
            tensors[first:last],
        )
        self._swapped = {carry.after: carry.before for carry in self.plan.state_gradients.values()}

    def new_results(self) -> list[Tensor]:
        steps, rows = self.sizes
        histories = [
            self.device.empty(steps + 1, rows, carry.before.width) for carry in self.plan.states.values()
        ]
        return [*histories, *map(self._new, self.program.kept)]

    def take(self, results: Sequence[Tensor]) -> None:
        for (before, after), history in zip(self.plan.states.values(), results, strict=False):
            early, late = history[:-1], history[1:]
            self.tensors[before], self.tensors[after] = (late, early) if self._reverse else (early, late)
        self.tensors |= dict(zip(self.program.kept, results[len(self.plan.states) :], strict=True))

    def run(self, steps: Iterable[Step]) -> None:
        device, tensor = self.device, self.tensor
        for step in steps:
            if isinstance(step, Map):
                path = path_of(device, step, *self.sizes).name if isinstance(step, Loop) else "map"
                device.run("run_compiled", calls.compiled_call(self, step, self.sizes, path, self._reverse))
            elif isinstance(step, Multiply) and step.heads == 1:
                factors = tensor(step.operand), tensor(step.weights[0])
                device.multiply(
                    tensor(step.result), *factors, "NT" if step.transposed else "NN", float(step.adds)
                )
            elif isinstance(step, Multiply):
                for each in calls.gemms_by_head(self, step):
                    device.run("gemm", *each[:4], 1.0, each.beta, self.precision)
            elif isinstance(step, WeightGradient) and step.forward.heads == 1:
                factors = tensor(step.forward.operand), tensor(step.d_result)
                device.multiply(tensor(step.gradient), *factors, "TN", float(step.adds))
            elif isinstance(step, WeightGradient):
                out, factors = device.array(tensor(step.gradient)), calls.factors_by_head(self, step)
                device.run("gemm", out, *factors, "TN", 1.0, float(step.adds), self.precision)
            else:
                total, terms = (
                    tensor(step.total)[..., step.start : step.start + step.width],
                    tensor(step.terms),
                )
                total += terms.sum_to_size(*[1] * (terms.dim() - total.dim()), *total.shape).reshape(
                    total.shape
                )

    def tensor(self, buffer: Buffer) -> Tensor:
        buffer = self._swapped.get(buffer, buffer)
        if buffer not in self.tensors:
            self.tensors[buffer] = self._new(buffer)
        return self.tensors[buffer]

    def layout(self, buffer: Buffer) -> Layout:
        layout = layout_of(self.tensor(buffer))
        if buffer in self._swapped:
            return Layout(layout.strides[0], layout.shape, (-layout.strides[0], *layout.strides[1:]))
        return layout

    def array(self, buffer: Buffer, layout: Layout, *, writes: bool = False) -> Any:
        return self.device.array(self.tensor(buffer), layout)

    def factor(self, weights: Buffer, *, by_head: bool = False) -> Any:
        matrix = self.tensor(weights).to(self.device.operand)
        return self.device.array(matrix if by_head else matrix.reshape(-1, weights.width))

    def with_margin(self, layout: Layout) -> Layout:
        return layout

    def _new(self, buffer: Buffer) -> Tensor:
        dtype, extent, (steps, rows) = (
            self.device.operand if buffer.is_operand else None,
            buffer.extent,
            self.sizes,
        )
        if buffer.rows_of is not None:
            assert isinstance(extent, tuple)
            return self.tensor(buffer.rows_of[0]).narrow(0, buffer.rows_of[1], extent[0])
        leading = {Extent.STEPS: (steps, rows), Extent.BATCH: (1, rows), Extent.PAIR: (2, rows)}
        tensor = self.device.empty(
            *(extent if isinstance(extent, tuple) else leading[extent]), buffer.width, dtype=dtype
        )
        return tensor if extent is Extent.STEPS else tensor.zero_()


def _buffers(steps: Iterable[Step]) -> dict[Buffer, None]:
    """With the matrices that views are of."""
    found = [buffer for step in steps for buffer in calls.buffers_of(step)]
    return dict.fromkeys([*found, *(buffer.rows_of[0] for buffer in found if buffer.rows_of)])
