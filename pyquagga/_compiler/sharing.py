"""Which gradients of a plan can lie in the memory of another buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.stages import stages_of
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, WeightGradient


def share_memory(
    forward: Sequence[Step], backward: Sequence[Step], gradients: Mapping[Buffer, Buffer]
) -> list[Map]:
    """Set `in_place_of`, and return the Maps whose results the backward pass then overwrites."""
    readers: dict[Buffer, list[Step]] = {}
    for step in backward:
        for buffer in _read_by(step):
            readers.setdefault(buffer, []).append(step)
    products = [step.result for step in forward if isinstance(step, Multiply) and step.result in gradients]
    for result in (each for each in products if each not in readers):
        gradients[result].in_place_of = result
    overwritten = []
    for step in (each for each in forward if type(each) is Map and len(each.written) == 1):
        (value,), sources = step.written, [each for each in step.read if each in products]
        # This is the case of a normalised product of x. The Map can run again, since all it reads lasts.
        if value in gradients and len(sources) == 1 and all(each in readers for each in step.read):
            if _can_replace(gradients[value], value, readers.get(value, [])):
                gradients[value].in_place_of = value
                overwritten.append(step)
            if _can_replace(gradients[sources[0]], gradients[value], readers.get(gradients[value], [])):
                gradients[sources[0]].in_place_of = gradients[value]
    return overwritten


def _read_by(step: Step) -> list[Buffer]:
    if isinstance(step, Map):
        return step.read
    if isinstance(step, Multiply):
        return [step.operand]
    return [step.forward.operand, step.d_result] if isinstance(step, WeightGradient) else [step.terms]


def _can_replace(new: Buffer, old: Buffer, readers: Sequence[Step]) -> bool:
    """Whether the one step that reads `old` assigns `new`, with each unit storing only where it has read."""
    if len(readers) != 1 or not isinstance(step := readers[0], Map) or new in step.read:
        return False
    if (new.width, new.extent, new.is_operand) != (old.width, Extent.STEPS, old.is_operand):
        return False
    reads = [node for node in step.nodes if node.op == "read" and node.source is old]
    stores = [store for store in step.stores if store.buffer is new]
    places = {(store.start, store.value.width) for store in stores}
    is_aligned = places == {(node.start, node.width) for node in reads} and len({w for _, w in places}) == 1
    stages = [each for each in stages_of(step) if isinstance(each, Map)] if isinstance(step, Loop) else [step]
    using = [each for each in stages if old in each.read or new in each.written]
    is_computed = not any(store.value in reads for store in step.stores)
    has_one_width = {store.value.width for store in using[0].stores} == {reads[0].width}
    return is_aligned and len(using) == 1 and is_computed and has_one_width
