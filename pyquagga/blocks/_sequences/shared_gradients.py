"""The backward pass of an unrolled sequence, with the gradients of shared weights taken at its end.

Step by step, each DotBlock adds a thin product to dW and a sum to db, all on the critical path.
Over the gathered steps they are one product and one sum, which nothing but the update waits for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyquagga._base import tracing
from pyquagga.blocks._core.block import Block, call_each, is_patched
from pyquagga.blocks._core.composite import flattened
from pyquagga.blocks._layers.dot import DotBlock
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._core.storage import Storage


class SharedGradients:
    """Runs `bprop` over steps, putting off the gradients of W and b wherever nothing could tell."""

    def __init__(self, steps: Sequence[Sequence[Any]], length: ShapeElement) -> None:
        """Each of `steps` is the blocks that it runs."""
        self._layers: list[_Layer] = []
        leaves = [_leaves(step) for step in steps]
        if length.capacity < 2 or not _is_transparent([leaf for step in leaves for leaf in step]):
            return
        # The block that makes a matrix reads its gradient, and cannot wait for the last step.
        made_inside = {storage for step in leaves for leaf in step for storage in _outputs(leaf)}
        dots = [[leaf for leaf in step if type(leaf) is DotBlock] for step in leaves]
        layers = [_Layer(same_place, length, made_inside) for same_place in zip(*dots, strict=False)]
        self._layers = [layer for layer in layers if layer.shares_W or layer.shares_b]

    def bprop(self, blocks: Sequence[Any]) -> None:
        """`blocks` are those of the active steps, in the order of the forward pass."""
        layers, leaves = [layer for layer in self._layers if layer.can_gather()], _leaves(blocks)
        if not layers or not _is_transparent(leaves):  # A block may have been patched since it was made.
            call_each(reversed(blocks), "bprop")
            return
        layer_of = {dot: layer for layer in layers for dot in layer.active()}
        for leaf in reversed(leaves):
            if leaf in layer_of:
                leaf._pass_back(to_W=not layer_of[leaf].shares_W, to_b=not layer_of[leaf].shares_b)
            else:
                leaf.bprop()
        with tracing.side_stream():
            for layer in layers:
                layer.add_gradients()


class _Layer:
    """The DotBlocks that have the same place in every step."""

    def __init__(self, dots: Sequence[DotBlock], length: ShapeElement, made_inside: set[Storage]) -> None:
        self._dots, self._length = dots, length
        first = dots[0]

        def shared(parameter: Matrix | None, gradients: list[Matrix | None]) -> bool:
            return (
                parameter is not None
                and parameter._storage not in made_inside
                and all(each is not None and each is gradients[0] for each in gradients)
            )

        alike = all(dot.x.ndim == 2 and dot._precision == first._precision for dot in dots)
        self.shares_W = alike and shared(first.W, [dot.dL_dW for dot in dots])
        self.shares_b = alike and shared(first.b, [dot.dL_db for dot in dots])
        if self.shares_W:
            self._x = self._room_for_steps(first.x)
        if self.shares_W or self.shares_b:
            self._dL_dy = self._room_for_steps(first.output._matrix)

    def active(self) -> Sequence[DotBlock]:
        return self._dots[: self._length.value]

    def can_gather(self) -> bool:
        """Whether there are several steps now, and all of one shape."""
        return self._length > 1 and len({(dot.x.shape, dot.output.shape) for dot in self.active()}) == 1

    def add_gradients(self) -> None:
        dots = self.active()
        first, context = dots[0], dots[0].context
        self._dL_dy._assign_steps(context, [dot.output._dense_gradient for dot in dots])
        if self.shares_W:
            self._x._assign_steps(context, [dot.x for dot in dots])
            first._add_to_W(self._x, self._dL_dy)
        if self.shares_b:
            first._add_to_b(self._dL_dy)

    def _room_for_steps(self, step: Matrix) -> Matrix:
        """In the form that a product wants, so that the gathered steps need no second copy."""
        dtype, alignment = step._operand_format(self._dots[0]._precision)
        return step._zeros((self._length, *step._sizes), dtype, step.device_id, alignment)


def _leaves(blocks: Sequence[Any]) -> list[Any]:
    return [leaf for block in blocks for leaf in flattened(block)]


def _is_transparent(leaves: Sequence[Any]) -> bool:
    """Whether these are built-in blocks on one device, each of which runs once.

    Going back, those read no gradient but their outputs', and write nothing but their inputs'
    gradients. So x and dy last to the end of the pass, and nobody looks at dW before then.
    """
    return (
        all(map(_is_plain_built_in, leaves))
        and len(set(leaves)) == len(leaves)
        and len({leaf.device_id for leaf in leaves}) == 1
    )


def _is_plain_built_in(block: object) -> bool:
    """A SequencerBlock is not plain: its `blocks` may be anyone's."""
    built_in = isinstance(block, Block) and type(block).__module__.startswith("pyquagga.blocks.")
    return built_in and not is_patched(block) and not hasattr(block, "blocks")


def _outputs(block: Block) -> list[Storage]:
    return [each._matrix._storage for each in vars(block).values() if isinstance(each, Connector)]
