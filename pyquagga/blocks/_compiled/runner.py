"""A plan's buffers as matrices, and its steps as launches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyquagga._base import tracing
from pyquagga._base.layout import Layout, round_up
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.stages import stages_of
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, Sum, WeightGradient
from pyquagga.backends._arguments import Path
from pyquagga.backends._compiled import CompiledCall, Gemm
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.shape_element import ONE
from pyquagga.matrix._methods.random import Generator


class Runner:
    """Runs a plan on `given` matrices and on others that it makes, for `sizes`, which are T and B.

    The gradient of the output must be put among its `matrices` before each backward pass.
    """

    def __init__(
        self,
        plan: Plan,
        given: Mapping[Buffer, Matrix],
        sizes: tuple[ShapeElement, ShapeElement],
        precision: str,
        reverse: bool = False,
    ) -> None:
        self.plan, self.matrices = plan, dict(given)
        self._like, self._sizes, self._precision, self._reverse = (
            given[plan.output],
            sizes,
            precision,
            reverse,
        )
        self._operand_dtype, self._alignment = self._like._operand_format(precision)
        self._stages = {loop: tuple(stages_of(loop)) for loop in plan.loops}
        # What is given may lack the dtype or the adjacent columns that compiled code relies on.
        self._copies = {
            self._zeros(matrix._sizes, self._like.dtype): (buffer, matrix)
            for buffer, matrix in given.items()
            if matrix.dtype != self._like.dtype or (buffer.width > 1 and matrix._strides[-1] != 1)
        }
        self.matrices |= {buffer: copy for copy, (buffer, _) in self._copies.items()}
        self._casts: dict[Buffer, Matrix] = {}
        self._one = self._zeros((1,), self._like.dtype)
        self._one.fill(self._one._context_for(None), 1.0)
        for carry in plan.state_gradients.values():
            self.matrices[carry.after] = self._matrix(carry.before)[::-1]
        for step in (
            *plan.forward,
            *plan.backward,
            *(each for loop in self._stages.values() for each in loop),
        ):
            for buffer in _buffers_of(step):
                if buffer is not plan.gradients[plan.output]:
                    self._matrix(buffer)

    def path(self, loop: Loop, steps: int, rows: int) -> Path:
        """How a loop runs at these sizes."""
        known = [self.matrices[buffer] for buffer in loop.buffers if buffer in self.matrices]
        elements = max(matrix._storage.size for matrix in known)
        arguments = (loop, self._like.dtype, self._precision, steps, rows, elements)
        path: Path = self._like._context_for(None)._stream.run(self._like._backend.compiled_path, arguments)
        return path

    def draw_noise(self, context: Context, generator: Generator, training: bool) -> None:
        for buffer, probability in self.plan.trace.noises.items():
            if training:
                generator._advance(context)
                self._matrix(buffer)._drop(context, self._one, generator, probability, 1 / (1 - probability))
            else:
                self._matrix(buffer).fill(context, 1.0)

    def forward(self, context: Context) -> None:
        for copy, (_, matrix) in self._copies.items():
            copy._apply(context, "copy", matrix)
        self._run(context, self.plan.forward)

    def backward(self, context: Context) -> None:
        for total in self.plan.totals:
            self.matrices[total].fill(context, 0.0)
        self._run(context, self.plan.backward)

    def _run(self, context: Context, steps: Iterable[Step]) -> None:
        for step in steps:
            # Nothing but the update waits for the gradients of parameters.
            is_of_weights = isinstance(step, Map) and step.extent is not Extent.STEPS
            is_aside = is_of_weights or isinstance(step, (WeightGradient, Sum))
            with tracing.side_stream(is_aside or tracing.thread.on_side_stream):
                if isinstance(step, Map):
                    context._launch(self._like._backend.run_compiled, self._call(context, step))
                elif isinstance(step, Multiply):
                    self._multiply(context, step)
                elif isinstance(step, WeightGradient):
                    self._weight_gradient(context, step)
                else:
                    total = self.matrices[step.total]
                    if step.width < step.total.width:
                        total = total[..., step.start : step.start + step.width]
                    total._sum_of(context, self.matrices[step.terms], beta=1.0)

    def _call(self, context: Context, step: Map) -> CompiledCall:
        steps, rows = map(int, self._sizes if isinstance(step.extent, Extent) else (1, 1, *step.extent)[-2:])
        path, reverse, stages = "map", False, (step,)
        if isinstance(step, Loop):
            path, reverse = self.path(step, steps, rows).name, self._reverse != step.is_backward
            stages = self._stages[step] if path == "per-step" else ()  # type: ignore[assignment]
        maps = [each for each in stages or [step] if isinstance(each, Map)]
        buffers = dict.fromkeys(buffer for each in maps for buffer in each.buffers)
        if isinstance(step, Loop):
            buffers |= dict.fromkeys(buffer for carry in step.carries for buffer in carry)
        written = {buffer for each in maps for buffer in each.written}
        arrays = []
        for buffer in buffers:
            matrix = self.matrices[buffer]
            leading = (2 if buffer.extent is Extent.PAIR else steps, rows)
            layout = matrix._layout().broadcast_to((*leading, buffer.width))
            arrays.append(
                matrix._modify(context, layout) if buffer in written else matrix._read(context, layout)
            )
        if path == "persistent":
            assert isinstance(step, Loop)
            weights = dict.fromkeys(buffer for each in step.multiplies.values() for buffer in each.weights)
            arrays += [self.matrices[buffer]._read(context) for buffer in weights]
            buffers |= weights
        gemms = [tuple(self._gemms(context, each)) if isinstance(each, Multiply) else () for each in stages]
        settings = (path, steps, rows, reverse, self._like.dtype, self._precision)
        return CompiledCall(step, *settings, tuple(buffers), tuple(arrays), stages, tuple(gemms))

    def _gemms(self, context: Context, step: Multiply) -> Iterator[Gemm]:
        """A product within a loop."""
        operand, result = self.matrices[step.operand], self.matrices[step.result]
        if step.heads > 1:
            yield from self._by_head(context, step, operand._layout(), result._layout())
            return
        weights = self.matrices[step.weights[0]]
        extent = tuple(round_up(size, self._alignment) for size in weights._as_rows())
        yield Gemm(
            result._modify(context, self._with_margin(result._layout())),
            operand._read(context, self._with_margin(operand._layout())),
            weights._as_operand(context, self._precision, extent),
            "NT" if step.transposed else "NN",
            float(step.adds),
        )

    def _multiply(self, context: Context, step: Multiply) -> None:
        """A product over all steps."""
        operand, result = self.matrices[step.operand], self.matrices[step.result]
        if step.heads == 1:
            weights, operations = self.matrices[step.weights[0]], "NT" if step.transposed else "NN"
            result._product(context, operand, weights, operations, self._precision, beta=float(step.adds))
        elif result.nelems:
            for each in self._by_head(context, step, _as_rows(operand), _as_rows(result)):
                context._launch(self._like._backend.gemm, *each[:4], 1.0, each.beta, self._precision)

    def _by_head(self, context: Context, step: Multiply, operand: Layout, result: Layout) -> Iterator[Gemm]:
        """A block-diagonal product, as a batch of products for each of the weights."""
        narrow, wide = (result, operand) if step.transposed else (operand, result)
        for index, weights in enumerate(step.weights):
            sides = _heads(narrow, step.heads), _heads(wide, step.heads, step.weights, index)
            a, out = reversed(sides) if step.transposed else sides
            yield Gemm(
                self.matrices[step.result]._modify(context, out),
                self.matrices[step.operand]._read(context, a),
                self._cast(context, weights)._read(context),
                "NT" if step.transposed else "NN",
                float(step.adds or (step.transposed and index > 0)),
            )

    def _weight_gradient(self, context: Context, step: WeightGradient) -> None:
        forward, gradient = step.forward, self.matrices[step.gradient]
        operand, d_result = self.matrices[forward.operand], self.matrices[step.d_result]
        if forward.heads == 1:
            gradient._product(context, operand, d_result, "TN", self._precision, beta=float(step.adds))
        elif operand.nelems:
            a = operand._read(context, _heads(_as_rows(operand), forward.heads))
            b = d_result._read(
                context, _heads(_as_rows(d_result), forward.heads, forward.weights, step.index)
            )
            out, beta = gradient._blend(context, float(step.adds))
            context._launch(self._like._backend.gemm, out, a, b, "TN", 1.0, beta, self._precision)
        elif not step.adds:
            gradient.fill(context, 0.0)

    def _cast(self, context: Context, weights: Buffer) -> Matrix:
        """Block-diagonal weights in the dtype of an operand."""
        matrix = self.matrices[weights]
        if matrix.dtype == self._operand_dtype:
            return matrix
        if weights not in self._casts:
            self._casts[weights] = matrix._allocate(matrix.shape, self._operand_dtype, matrix.device_id)
        self._casts[weights]._apply(context, "copy", matrix)
        return self._casts[weights]

    def _with_margin(self, layout: Layout) -> Layout:
        return layout._replace(shape=(*layout.shape[:-1], round_up(layout.shape[-1], self._alignment)))

    def _matrix(self, buffer: Buffer) -> Matrix:
        if buffer not in self.matrices:
            self.matrices[buffer] = self._new_matrix(buffer)
        return self.matrices[buffer]

    def _new_matrix(self, buffer: Buffer) -> Matrix:
        """Rows are padded with zeros, which are never written, so that any of them can be an operand."""
        dtype = self._operand_dtype if buffer.is_operand else self._like.dtype
        if buffer in self.plan.shares:
            return self._matrix(self.plan.shares[buffer])
        if isinstance(buffer.extent, tuple):
            if buffer.rows_of is None:
                return self._zeros((*buffer.extent, buffer.width), dtype)
            matrix, first = buffer.rows_of
            return self._matrix(matrix)[first : first + buffer.extent[0]]
        if buffer.extent is Extent.STEPS:
            return self._zeros((*self._sizes, buffer.width), dtype, self._alignment)
        sizes = (
            2 if buffer.extent is Extent.PAIR else ONE,
            self._sizes[1],
            round_up(buffer.width, self._alignment),
        )
        return self._zeros(sizes, dtype)[..., : buffer.width]

    def _zeros(self, sizes: Sequence[Any], dtype: str, packed_to: int | None = None) -> Matrix:
        return self._like._zeros(sizes, dtype, self._like.device_id, packed_to)


def _buffers_of(step: Step) -> list[Buffer]:
    if isinstance(step, Map):
        return step.buffers
    if isinstance(step, Multiply):
        return [step.result, step.operand, *step.weights]
    return [step.gradient] if isinstance(step, WeightGradient) else [step.total]


def _as_rows(packed: Matrix) -> Layout:
    offset, (steps, rows, width), (_, pitch, _) = packed._layout()
    return Layout(offset, (steps * rows, width), (pitch, 1))


def _heads(rows: Layout, heads: int, weights: Sequence[Buffer] = (), index: int = 0) -> Layout:
    """(..., heads, rows, size) from all the columns, or from those that belong to ``weights[index]``."""
    start = heads * sum(each.width for each in weights[:index])
    size = weights[index].width if weights else rows.shape[-1] // heads
    shape = (*rows.shape[:-2], heads, rows.shape[-2], size)
    return Layout(rows.offset + start, shape, (*rows.strides[:-2], size, rows.strides[-2], 1))
