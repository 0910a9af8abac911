"""A user's cell over a sequence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import SupportsIndex

from pyquagga._base import tracing
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.trace import Trace
from pyquagga.backends._arguments import Path
from pyquagga.blocks._compiled.runner import Runner
from pyquagga.blocks._core.block import Input, Modes, call_each
from pyquagga.blocks._core.collecting import collecting
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State


class CellBlock(ReadsSteps, Modes):
    """One layer of a Cell in one direction. `Cell.block` makes it, and describes the arguments.

    Attributes:
        output: The first state after each step, (T, B, width).
        final: Each state by name, (B, width), after the step that runs last.
    """

    capturable = True

    def __init__(
        self,
        trace: Trace,
        parameters: Mapping[str, Input],
        x: Steps,
        mask: Steps | None,
        initial: Mapping[str, Input],
        *,
        reverse: bool = False,
        carry_state: bool = False,
        reset: Matrix | None = None,  # (T, B, 1): where a step starts from the initial states again
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, mask, device_id, "x")
        self._is_causal = not reverse
        self._reverse, dtype = bool(reverse), self.x.dtype
        given = {trace.inputs[0]: (self.x, self.dL_dx)}
        for name, buffer in trace.parameters.items():
            given[buffer] = self._variable(name, parameters[name], dtype)
        self._shapes = {
            name: (given[each][0], given[each][0].shape) for name, each in trace.parameters.items()
        }
        if reset is not None:
            flags, restarts = (
                Buffer(1),
                {name: Buffer(trace.states[name].width, Extent.BATCH) for name in initial},
            )
            trace, given[flags] = trace.with_resets(flags, restarts), (self._constant(reset), None)
            given |= {
                each: self._variable(f"the initial {name}", initial[name], dtype)
                for name, each in restarts.items()
            }
        self._carried: dict[str, CarriedState] = {}
        if carry_state:
            with collecting():  # This block runs them, so a CompositeBlock around it must not.
                for name in trace.states:
                    start = initial[name] if name in initial else self._default_state(trace, name)
                    self._carried[name] = CarriedState(start, self.device_id)
            initial = {name: state.output for name, state in self._carried.items()}
        self._initial = {
            name: self._variable(f"the initial {name}", each, dtype) for name, each in initial.items()
        }

        gradients = {buffer: gradient for buffer, (_, gradient) in given.items() if gradient is not None}
        variables = [*gradients, *(trace.states.values() if self._has_gradients else ())]
        self._plan = plan = Plan(trace, variables, masked=mask is not None)
        self._check_shapes()
        matrices: dict[Buffer, Matrix] = {buffer: matrix for buffer, (matrix, _) in given.items()}
        matrices |= {plan.gradients[buffer]: gradient for buffer, gradient in gradients.items()}
        if plan.mask is not None and self._mask is not None:
            matrices[plan.mask] = self._mask
        self._firsts: dict[str, Matrix] = {}
        self.final: dict[str, Connector] = {}
        for name, (before, after) in plan.states.items():
            # The states before and after each step are one history, seen one step apart.
            history = self._new_matrix((self._length + 1, self._batch, before.width), dtype)
            early, late = (self._with_length(view) for view in (history[: self._length], history[1:]))
            matrices[before], matrices[after] = (late, early) if reverse else (early, late)
            ends = history[0], history[self._length]
            self._firsts[name], last = reversed(ends) if reverse else ends
            self.final[name] = self._result(last)
        self.output = self._result(matrices[plan.output])
        if self.x._operand_format(self._precision)[0] == "bfloat16":
            self.output._defer_gradient(follows_values=True)
        self._runner = Runner(plan, matrices, (self._length, self._batch), self._precision, self._reverse)
        self._generator = self._new_generator(seed) if trace.noises else None
        self.set_training_mode()

    @property
    def path(self) -> Path:
        """How the forward pass runs at the present sizes, as a `name` and a `reason`."""
        return self._runner.path(self._plan.loops[0], self._length.value, self._batch.value)

    def fprop(self) -> None:
        """Run every step."""
        self._check_mask()
        self._check_shapes()
        call_each([*self._stacks, *self._carried.values()], "fprop")
        context = self.output._matrix._context_for(self.context)
        with tracing.side_stream():
            for name, first in self._firsts.items():
                if name in self._initial:
                    first._apply(context, "copy", self._initial[name][0])
                else:
                    first._apply(context, "copy", alpha=self._plan.trace.initial[name])
        with tracing.side_stream(self._reverse):  # A reverse layer usually has a twin to run beside.
            if self._generator is not None:
                self._runner.draw_noise(context, self._generator, self.training_mode)
            self._runner.forward(context)
        call_each([self.output, *self.final.values()], "fprop")
        for name, state in self._carried.items():
            state.keep(self.final[name])

    def bprop(self) -> None:
        """Add to the gradients of x, the parameters and the initial states."""
        if not self._has_gradients:
            return
        context, matrices = self.output._matrix._context_for(self.context), self._runner.matrices
        # Step t reads a state's gradient from one of a pair of matrices, and leaves it in the other.
        steps = self._length.value
        first, last = (0, steps % 2) if self._reverse else ((steps - 1) % 2, 1)
        pairs = {name: matrices[carry.before] for name, carry in self._plan.state_gradients.items()}
        with tracing.side_stream(self._reverse):
            finals = [(pair[first], self.final[name]._gradient_if_any()) for name, pair in pairs.items()]
            matrices[self._plan.gradients[self._plan.output]] = self.output._dense_gradient._in_16_bits()
            self._runner.backward(context, [(place, each) for place, each in finals if each is not None])
            for name, (_, gradient) in self._initial.items():
                if gradient is not None:
                    gradient._sum_of(context, pairs[name][last], beta=1.0)
        call_each([*self._carried.values(), *self._stacks], "bprop")

    def reset_state(self) -> None:
        """With `carry_state`, start the next batch from the initial states again."""
        call_each(self._carried.values(), "reset")

    def _state(self) -> State:
        state = super()._state()
        for name, carried in self._carried.items():
            state |= {f"{name}.{part}": item for part, item in carried._state().items()}
        return state

    def _default_state(self, trace: Trace, name: str) -> Matrix:
        state = self._matrix_kind._zeros(
            (self._batch, trace.states[name].width), self.x.dtype, self.device_id
        )
        state._at_capacity()._apply(self.context, "copy", alpha=trace.initial[name])
        return state

    def _with_length(self, steps: Matrix) -> Matrix:
        """The same view, whose first size is x's own, as blocks expect of a sequence's length."""
        (_, stride), *others = steps._axes()
        return steps._with_axes([(self._length, stride), *others])

    def _result(self, matrix: Matrix) -> Connector:
        return Connector(matrix, self.device_id if self._has_gradients else None)

    def _check_shapes(self) -> None:
        trace = self._plan.trace
        self._expect("x", self.x, (*self.x.shape[:2], trace.inputs[0].width))
        for name, (matrix, shape) in self._shapes.items():
            self._expect(name, matrix, shape)
        for name, (matrix, _) in self._initial.items():
            width = trace.states[name].width
            self._expect(f"the initial {name}", matrix, (self._batch.value, width), (1, width))
