"""One step of a stream, with as little work on the host as can be."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga._base import dtypes
from pyquagga._replay import Replayer
from pyquagga.blocks._core.block import is_capturable
from pyquagga.network._core.data import Batch
from pyquagga.network._core.graph import Graph


class FrameRunner:
    """Runs a `graph` of one step, and gives its first `count` results. Hold the network's lock.

    The rows and the context never change, so the arrays at both ends are looked up once.
    """

    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self._results = graph, graph.results[:count]
        self._context, self._backend = graph.context, graph.results[0].output._matrix._backend
        self._inputs = [
            (name, each._matrix._write(self._context), dtypes.NUMPY[each.dtype])
            for name, each in graph.inputs.items()
        ]
        self._outputs = [value.output._matrix._read(self._context) for value in self._results]
        self._forms = [(value.output.shape, dtypes.NUMPY[value.output.dtype]) for value in self._results]
        self._forward = Replayer(self._run) if all(map(is_capturable, graph.blocks)) else self._run

    def __call__(self, batch: Batch) -> list[Any]:
        stream, backend, results = self._context._stream, self._backend, []
        for name, array, dtype in self._inputs:
            stream.run(backend.upload, (array, np.asarray(batch.arrays[name], dtype)))
        self._forward()
        for value, array, form in zip(self._results, self._outputs, self._forms, strict=True):
            host = np.empty(*form)
            stream.run(backend.download, (host, array))()
            host = host if value.timeline is None else host[0]
            results.append(host if value.classes is None or host.shape[-1] > 1 else host[..., 0])
        return results

    def _run(self) -> None:
        for each in self.graph.inputs.values():
            each._matrix._write(self._context)  # so that no copy of the last frame passes for this one
        self.graph.model.fprop()
        for value in self._results:
            value.output._matrix._read(self._context)  # A hand-written block may have used another context.
