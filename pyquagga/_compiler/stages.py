"""One time step of a loop as elementwise stages, with the products between them."""

from __future__ import annotations

import dataclasses
import weakref
from collections import Counter

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Extent, Node
from pyquagga._compiler.steps import Loop, Map, Multiply, Store, store_all

_known: weakref.WeakKeyDictionary[Loop, tuple[Map | Multiply, ...]] = weakref.WeakKeyDictionary()


def stages_of(loop: Loop) -> tuple[Map | Multiply, ...]:
    if loop not in _known:
        _known[loop] = tuple(_stages(loop))
    return _known[loop]


def _stages(loop: Loop) -> list[Map | Multiply]:
    """Every store comes as early as it can. What a later stage needs of an earlier one, it computes again."""
    depths: dict[Node, int] = {}  # how many products lie one after another on the way to each node
    for node in loop.nodes:
        depths[node] = max((depths[each] for each in node.args), default=0) + (node.op == "product")
    products = [node for node in loop.nodes if node.op == "product"]
    multiplies = dict(loop.multiplies)
    used = [*(each for node in loop.nodes for each in node.args), *(store.value for store in loop.stores)]
    uses = Counter(each.source if each.op == "product" else each for each in used)

    stores = []
    for store in loop.stores:
        if _ends_in_a_product(store):
            rest, product = store.value.args
            is_only_use = uses[product.source] == uses[store.value] == 1
            is_whole = product.width == multiplies[product.source].result.width
            if is_only_use and is_whole and depths[rest] < depths[product]:
                multiplies[product.source] = dataclasses.replace(
                    multiplies[product.source], result=store.buffer, adds=True
                )
                store = store._replace(value=graph.broadcast(rest, product.width))
                depths[store.value] = depths[rest]
        stores.append(store)
    firsts = {node.source: node for node in products}
    for source, node in firsts.items():
        if multiplies[source].operand not in loop.written:
            stores += store_all(multiplies[source].operand, node.args)

    results = {node: graph.read(multiplies[node.source].result, node.start, node.width) for node in products}
    values = graph.rewrite((store.value for store in stores), results)
    stages: list[Map | Multiply] = []
    for depth in range(max(depths.values()) + 1):
        stages += [multiplies[source] for source, node in firsts.items() if depths[node] == depth]
        ready = [store for store in stores if depths[store.value] == depth]
        if ready:
            stages.append(Map([store._replace(value=values[store.value]) for store in ready]))
    return stages


def _ends_in_a_product(store: Store) -> bool:
    """Whether it is all of a state's gradient, and ``rest + product``. The GEMM can then add in place."""
    value = store.value
    is_whole = store.buffer.extent is Extent.PAIR and value.width == store.buffer.width
    return (
        is_whole
        and value.op == "add"
        and value.args[1].op == "product"
        and value.args[1].width == value.width
    )
