"""A network as a table."""

from __future__ import annotations

from pyquagga.network._node import Scope


def summarise(scope: Scope) -> str:
    rows, seen = [("field", "kind", "shape", "parameters")], set()
    for node in scope.walk():
        own = [parameter for parameter in node.parameters.values() if parameter not in seen]
        seen.update(own)
        notes = ["tied"] * (len(own) < len(node.parameters)) + ["frozen"] * any(
            not p.bpropagable for p in own
        )
        count = f"{sum(parameter.nelems for parameter in own):,}" if own else ""
        shape = "loss" if node in scope.network._losses else f"{'T × ' * node.is_sequence}{node.width:,}"
        rows.append(
            (node.name, type(node.field).__name__.strip("_"), shape, ", ".join(filter(None, [*notes, count])))
        )
    frozen = sum(parameter.nelems for parameter in seen if not parameter.bpropagable)
    rows.append(("total", "", "", f"{sum(parameter.nelems for parameter in seen):,}"))
    rows += [("frozen", "", "", f"{frozen:,}")] if frozen else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "{:{}}  {:{}}  {:>{}}  {:>{}}"
    return "\n".join(
        line.format(*(x for pair in zip(row, widths, strict=True) for x in pair)).rstrip() for row in rows
    )
