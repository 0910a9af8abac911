"""The bases of blocks that read a whole sequence at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from pyquagga.blocks._core.block import Block, Input, call_each
from pyquagga.blocks._core.collecting import collecting
from pyquagga.blocks._sequences.stacked_list import Stack, can_stack
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.shape_element import ONE
from pyquagga.utils import List

Steps = List | Sequence[Any] | Input


class ReadsSteps(Block):
    """Presents a sequence as `x`, of shape (T, B, D), and any mask as `_mask`, of shape (T, B, 1).

    The sequence is a List or one such Connector. The mask is a sequence too, or a (B, T) matrix.
    """

    _takes_lists = True

    def __init__(
        self, matrices: Steps, mask: Steps | None, device_id: SupportsIndex | None, name: str = "the sequence"
    ) -> None:
        steps = self._as_sequence(name, matrices)
        super().__init__(steps.elements[0] if isinstance(steps, List) else steps, device_id)
        self._stacks: list[Stack] = []
        self.x, self.dL_dx = self._variable(name, self._as_one(steps))
        if self.x.ndim != 3:
            raise self._error(f"{name} must be a List, or have shape (T, B, D), not {self.x.shape}")
        self._length, self._batch, _ = self.x._sizes
        self.mask: Any = None if mask is None else self._as_sequence("mask", mask)
        self._mask = None if mask is None else self._mask_by_step()
        self._check_mask()

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return [self._length]

    def _as_sequence(self, name: str, steps: Any) -> Any:
        if not isinstance(steps, (List, list, tuple)):
            return self._connector(steps)
        steps = steps if isinstance(steps, List) else List(steps)
        if not steps.elements or not can_stack(steps.elements):
            raise self._error(f"{name} must have steps, all matrices of one shape and dtype")
        return steps

    def _as_one(self, steps: List | Input, length: ShapeElement | None = None) -> Input:
        if not isinstance(steps, List):
            return steps
        with collecting():  # This block runs the stack, so a CompositeBlock around it must not.
            stack = Stack(
                steps, steps.length if length is None else length, self.device_id, type(self).__name__
            )
        self._stacks.append(stack)
        self._sources += stack._sources
        return stack.output

    def _mask_by_step(self) -> Matrix:
        if isinstance(self.mask, List):
            self._check_mask_length(len(self.mask))
            self._length._reserve(len(self.mask.elements))
            return self._constant(self._as_one(self.mask, self._length))
        self.mask = self._constant(self.mask)
        if self.mask.ndim != 2:
            return self._constant(self.mask)
        rows, (_, step) = self.mask._axes()
        by_step: Matrix = self.mask._with_axes([(self._length, step), rows, (ONE, 1)], _whole=False)
        return by_step

    def _check_mask(self) -> None:
        """A mask may go on past the sequence's end."""
        if self._mask is None:
            return
        if isinstance(self.mask, List):
            self._check_mask_length(len(self.mask))
        else:
            self._check_mask_length(self.mask.shape[1 if self.mask.ndim == 2 else 0])
        if self._mask.shape != (*self.x.shape[:2], 1):
            T, B, _ = self.x.shape
            raise self._error(f"mask must have shape {(B, T)}, or be {T} steps of shape {(B, 1)}")

    def _check_mask_length(self, length: int) -> None:
        if length < self._length:
            raise self._error(f"mask has {length} steps, but the sequence has {self._length}")


class OverSteps(ReadsSteps):
    """Turns the sequence into one `output` of shape (B, D)."""

    def __init__(self, matrices: Steps, mask: Steps | None, device_id: SupportsIndex | None) -> None:
        super().__init__(matrices, mask, device_id)
        self.output = self._new_output(self.x._sizes[1:], self.x.dtype)

    def fprop(self) -> None:
        self._check_mask()
        call_each(self._stacks, "fprop")
        self._forward(self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        if self._has_gradients:
            self._backward(self.output._dense_gradient)
            call_each(self._stacks, "bprop")

    def _forward(self, output: Matrix) -> None:
        raise NotImplementedError

    def _backward(self, dL_dy: Matrix) -> None:
        raise NotImplementedError
