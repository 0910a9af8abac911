"""A user's function without state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import SupportsIndex

from pyquagga._compiler.graph import Buffer, width_of
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.trace import Trace
from pyquagga.blocks._compiled.runner import Runner
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix._core.shape_element import ONE


class FormulaBlock(Block, Modes):
    """The result of `trace` as `output`, with the leading axes of `like`, and zeros where `mask` is 0."""

    capturable = True

    def __init__(
        self,
        trace: Trace,
        arguments: Mapping[Buffer, Input],
        like: Input,
        mask: Input | None,
        seed: SupportsIndex,
        device_id: SupportsIndex | None,
    ) -> None:
        super().__init__(like, device_id)
        given = {
            buffer: self._variable("an argument", each, like.dtype) for buffer, each in arguments.items()
        }
        gradients = {buffer: gradient for buffer, (_, gradient) in given.items() if gradient is not None}
        self._plan = plan = Plan(trace, list(gradients), masked=mask is not None)
        leading = like._matrix._sizes[:-1]
        self.output = self._new_output((*leading, width_of(trace.results[0])), like.dtype)
        matrices = {buffer: matrix for buffer, (matrix, _) in given.items()} | {
            plan.output: self.output._matrix
        }
        matrices |= {plan.gradients[buffer]: gradient for buffer, gradient in gradients.items()}
        if plan.mask is not None and mask is not None:
            matrices[plan.mask] = self._constant(mask)
        steps = leading[0] if len(leading) == 2 else ONE
        self._runner = Runner(plan, matrices, (steps, leading[-1]), self._precision)
        self._generator = self._new_generator(seed) if trace.noises else None
        self.set_training_mode()

    def fprop(self) -> None:
        context = self.output._matrix._context_for(self.context)
        if self._generator is not None:
            self._runner.draw_noise(context, self._generator, self.training_mode)
        self._runner.forward(context)
        self.output.fprop()

    def bprop(self) -> None:
        if self._has_gradients:
            self._runner.matrices[self._plan.gradients[self._plan.output]] = self.output._dense_gradient
            self._runner.backward(self.output._matrix._context_for(self.context))
