"""Finding the trainable parameters to which a graph passes no gradient."""

from __future__ import annotations

from collections.abc import Iterator

from pyquagga.blocks import L2RegularizationBlock
from pyquagga.blocks._core.block import Block, is_loss
from pyquagga.blocks._core.order import has_own_passes, with_inner_blocks
from pyquagga.connector import Connector, as_connector
from pyquagga.matrix._core.storage import Storage
from pyquagga.network._core.graph import Graph


def unreached_parameters(graph: Graph) -> list[str]:
    """Their names. The search goes back from the losses, by the blocks that compute each storage."""
    reached: set[Storage] = set()
    unvisited = list(_starts(graph))
    while unvisited:
        storage = unvisited.pop()
        if storage not in reached:
            reached.add(storage)
            for maker in storage.makers:
                unvisited += _inputs_with_gradients(maker())
    trainable = graph.state.store.container.trainable_parameters
    return [name for name, parameter in trainable.items() if parameter._matrix._storage not in reached]


def _starts(graph: Graph) -> Iterator[Storage]:
    """A hand-written pass is taken to add to every gradient buffer that its field's inputs have."""
    for node, blocks in graph.blocks_of.items():
        for block in (member for each in blocks for member in with_inner_blocks(each)):
            if has_own_passes(block):
                used = [*(value.output for value in graph.inputs_of[node]), *node.parameters.values()]
                for x in used:
                    if isinstance(x, Connector) and x._has_gradient_buffer():
                        yield x._matrix._storage
            elif is_loss(block) or isinstance(block, L2RegularizationBlock):
                yield from _inputs_with_gradients(block)


def _inputs_with_gradients(block: object) -> list[Storage]:
    if not isinstance(block, Block) or not block._has_gradients:
        return []
    return [x._matrix._storage for x in map(as_connector, block._sources) if x.bpropagable]
