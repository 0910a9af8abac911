"""A List seen as one (T, B, D) Connector."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pyquagga.blocks._core.block import Block
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List


def can_stack(elements: Sequence[Any]) -> bool:
    matrices = [getattr(element, "_matrix", None) for element in elements]
    forms = {None if m is None else (type(m), m._capacities, m.dtype) for m in matrices}
    return len(forms) == 1 and None not in forms and elements[0].ndim == 2


class Stack(Block):
    """Presents the first `length` elements of a sequence as `output`.

    Elements that are equally spaced views of one storage, as every block's are, are used in place.
    Others are gathered by `fprop`, and `bprop` adds their gradients back.
    """

    capturable = True

    def __init__(
        self, sequence: List, length: ShapeElement, device_id: int, owner: str = "SequencerBlock"
    ) -> None:
        super().__init__(sequence.elements[0], device_id)
        self._length, self._owner = length, owner
        self._gathered: list[Matrix] = []
        self._scattered: list[Matrix | None] = []
        self._own_sizes: list[tuple[int, Matrix]] = []  # The steps that could shrink without the first.
        if (
            sequence._whole is not None
            and sequence.length is length
            and sequence.elements == sequence._whole._steps
        ):
            self.output = sequence._whole
            return

        elements = [self._connector(element) for element in sequence.elements[: length.capacity]]
        steps = [self._constant(element) for element in elements]
        gradients = [self._variable("a step", each)[1] if each.bpropagable else None for each in elements]
        self._own_sizes = [(t, step) for t, step in enumerate(steps) if not _share_sizes(step, steps[0])]
        self._may_overlap = _may_overlap([each for each in gradients if each is not None])
        forward = _in_place(steps, length)
        if forward is None:
            forward, self._gathered = self._new_matrix((length, *steps[0]._sizes), steps[0].dtype), steps
        self.output = Connector(forward, self.device_id if self._has_gradients else None)
        if self._has_gradients:
            backward = _in_place(gradients, length)
            # With a stride of 0 the steps are one matrix, and their additions would collide.
            if backward is None or backward._strides[0] == 0 or self._may_overlap:
                self._scattered = gradients
            else:
                self.output._gradients[self.device_id] = backward

    def fprop(self) -> None:
        whole, length = self.output._matrix, self._length.value
        for t, step in self._own_sizes:
            if t < length and step.shape != whole.shape[1:]:
                raise ValueError(
                    f"{self._owner}: step {t} has shape {step.shape}, but step 0 has {whole.shape[1:]}"
                )
        if self._gathered:
            whole._assign_steps(self.context, self._gathered[:length])

    def bprop(self) -> None:
        if not self._scattered:
            return
        total = self.output._dense_gradient
        context = total._context_for(None)
        steps: list[Any] = [None] * self._length.value
        for t, gradient in enumerate(self._scattered[: self._length]):
            # Adding to pending zeros costs what zeroing them would.
            if gradient is not None and (self._may_overlap or _awaits_first_write(gradient)):
                gradient.add(context, total._selected(0, t))
            elif gradient is not None:
                steps[t] = gradient._modify(context)
        if any(step is not None for step in steps):
            context._launch(total._backend.add_to_steps, steps, total._read(context))
        total._reset_gradient()

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        """The length, if the List puts a step of some sequence before its time."""
        looks_ahead = any(getattr(step, "_t", t) > t for t, step in enumerate(self._sources))
        return [self._length] if looks_ahead else []


def _awaits_first_write(gradient: Matrix) -> bool:
    pending = gradient._storage.pending_zero
    return gradient._whole and pending is not None and pending._get()


def _may_overlap(steps: Sequence[Matrix]) -> bool:
    """Whether two steps could share some but not all of their elements, as sliding windows do."""
    layouts = defaultdict(set)
    for step in steps:
        layouts[step._storage].add(step._at_capacity()._layout())
    for alike in layouts.values():
        in_order = sorted(alike, key=lambda layout: layout.span().start)
        if any(first.may_overlap(second) for first, second in itertools.pairwise(in_order)):
            return True
    return False


def _share_sizes(a: Matrix, b: Matrix) -> bool:
    return all(ours is theirs for ours, theirs in zip(a._sizes, b._sizes, strict=True))


def _in_place(steps: Sequence[Matrix | None], length: ShapeElement) -> Matrix | None:
    """One view over `steps`, if they lie at equal distances in one storage and always will."""
    first = steps[0]
    offsets = []
    for step in steps:
        if (
            first is None
            or step is None
            or step._storage is not first._storage
            or step._strides != first._strides
        ):
            return None
        if not isinstance(step._offset, int):
            return None
        offsets.append(step._offset)
    spacing = offsets[1] - offsets[0] if len(offsets) > 1 else 1
    if first is None or any(offset != offsets[0] + t * spacing for t, offset in enumerate(offsets)):
        return None
    return first._with_axes([(length, spacing), *first._axes()], _whole=False)
