"""A plan's buffers as matrices, and its steps as launches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyquagga._base import tracing
from pyquagga._base.layout import Layout, round_up
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, Sum, WeightGradient
from pyquagga.backends._arguments import Path
from pyquagga.backends._compiled import CompiledCall
from pyquagga.blocks._compiled import calls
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
        # What is given may lack the dtype or the adjacent columns that compiled code relies on.
        self._copies = {
            self._zeros(matrix._sizes, self._like.dtype): (buffer, matrix)
            for buffer, matrix in given.items()
            if matrix.dtype != self._like.dtype or (buffer.width > 1 and matrix._strides[-1] != 1)
        }
        self.matrices |= {buffer: copy for copy, (buffer, _) in self._copies.items()}
        self._has_run_backward = tracing.Tracked(False)
        self._casts: dict[Buffer, Matrix] = {}
        self._one = self._zeros((1,), self._like.dtype)
        self._one.fill(self._one._context_for(None), 1.0)
        for carry in plan.state_gradients.values():
            self.matrices[carry.after] = self._matrix(carry.before)[::-1]
        for step in (*plan.forward, *plan.backward):
            for buffer in calls.buffers_of(step):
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
        with tracing.side_stream():  # Here it runs beside the loop. The backward pass would wait for it.
            self._clear_gradients(context)
        self._has_run_backward._set(False)

    def backward(self, context: Context, finals: Iterable[tuple[Matrix, Matrix]] = ()) -> None:
        """`finals` are pairs of a destination and a final state's gradient, for those that have one."""
        if self._has_run_backward._get():
            self._run(context, self.plan.overwritten)
            self._clear_gradients(context)
        self._has_run_backward._set(True)
        for place, gradient in finals:
            place._apply(context, "copy", gradient)
        self._run(context, self.plan.backward)

    def _clear_gradients(self, context: Context) -> None:
        """What the backward loop starts from."""
        for buffer in (*(carry.before for carry in self.plan.state_gradients.values()), *self.plan.totals):
            self.matrices[buffer].fill(context, 0.0)

    def _run(self, context: Context, steps: Iterable[Step]) -> None:
        for step in steps:
            # Nothing but the update waits for the gradients of parameters.
            is_of_weights = isinstance(step, Map) and step.extent is not Extent.STEPS
            can_wait = is_of_weights or isinstance(step, (WeightGradient, Sum))
            with tracing.side_stream(can_wait or tracing.thread.on_side_stream):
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
        sizes = [size.value for size in self._sizes]
        path = self.path(step, *sizes).name if isinstance(step, Loop) else "map"
        return calls.compiled_call(_Matrices(self, context), step, sizes, path, self._reverse)

    def _multiply(self, context: Context, step: Multiply) -> None:
        """A product over all steps."""
        operand, result = self.matrices[step.operand], self.matrices[step.result]
        if step.heads == 1:
            weights, operations = self.matrices[step.weights[0]], "NT" if step.transposed else "NN"
            result._product(context, operand, weights, operations, self._precision, beta=float(step.adds))
        elif result.nelems:
            for each in calls.gemms_by_head(_Matrices(self, context), step):
                context._launch(self._like._backend.gemm, *each[:4], 1.0, each.beta, self._precision)

    def _weight_gradient(self, context: Context, step: WeightGradient) -> None:
        forward, gradient = step.forward, self.matrices[step.gradient]
        operand, d_result = self.matrices[forward.operand], self.matrices[step.d_result]
        if forward.heads == 1:
            gradient._product(context, operand, d_result, "TN", self._precision, beta=float(step.adds))
        elif operand.nelems:
            a, b = calls.factors_by_head(_Matrices(self, context), step)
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

    def _matrix(self, buffer: Buffer) -> Matrix:
        if buffer not in self.matrices:
            self.matrices[buffer] = self._new_matrix(buffer)
        return self.matrices[buffer]

    def _new_matrix(self, buffer: Buffer) -> Matrix:
        """Rows are padded with zeros, which are never written, so that any of them can be an operand."""
        dtype = self._operand_dtype if buffer.is_operand else self._like.dtype
        if buffer.in_place_of is not None:
            return self._matrix(buffer.in_place_of)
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


class _Matrices:
    """A runner's matrices as the memory of calls on one context."""

    def __init__(self, runner: Runner, context: Context) -> None:
        self._runner, self._context = runner, context
        self.dtype, self.precision = runner._like.dtype, runner._precision

    def layout(self, buffer: Buffer) -> Layout:
        return self._runner.matrices[buffer]._layout()

    def array(self, buffer: Buffer, layout: Layout, *, writes: bool = False) -> Any:
        matrix = self._runner.matrices[buffer]
        return matrix._modify(self._context, layout) if writes else matrix._read(self._context, layout)

    def factor(self, weights: Buffer, *, by_head: bool = False) -> Any:
        if by_head:
            return self._runner._cast(self._context, weights)._read(self._context)
        matrix = self._runner.matrices[weights]
        extent = tuple(round_up(size, self._runner._alignment) for size in matrix._as_rows())
        return matrix._as_operand(self._context, self.precision, extent)

    def with_margin(self, layout: Layout) -> Layout:
        return layout._replace(
            shape=(*layout.shape[:-1], round_up(layout.shape[-1], self._runner._alignment))
        )
