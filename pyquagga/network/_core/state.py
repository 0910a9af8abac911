"""What one instance of a Network knows about itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyquagga._base import dtypes, settings
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.network._core.builder import seed_of
from pyquagga.network._core.data import Inputs
from pyquagga.network._core.field import Field, FieldError
from pyquagga.network._core.lock import NetworkLock
from pyquagga.network._core.node import Node, Scope
from pyquagga.network._core.schema import Schema, suggestion
from pyquagga.network._core.store import Arrays, Store
from pyquagga.network._core.timelines import Timelines


class NetworkState:
    """A network's fields, parameters and settings, which its graphs, passes and files share.

    It takes the processor type, dtype and precision of the moment. The network's first graph fills in the
    rest: the nodes of `scope`, the parameters in `store`, and the forms of `inputs`. Hold `lock` while
    running a graph of the network or touching its parameters.
    """

    def __init__(
        self,
        schema: type[Schema],
        options: Mapping[str, Any],
        seed: int,
        device_id: int | None,
        weights: Arrays | None,
        timelines: Timelines,
    ) -> None:
        self.name = schema.__name__
        self.scope = Scope(self, schema, schema._option_values(options))
        dtype = dtypes.name_of(settings.dtype())
        self.dtype = dtype if dtype in dtypes.FLOATS else "float"
        self.processor_type, self.precision = settings.processor_type(), settings.precision()
        self.device_id = Context._kind()._resolve_device(device_id)
        self.seed, self.steps_taken = seed, 0
        self.store = Store(seed, self.dtype, self.device_id, weights)
        self.inputs = Inputs(self.dtype, timelines)
        self.lock = NetworkLock()

    @property
    def settings(self) -> dict[str, str]:
        """For ``settings.using``."""
        return {"processor_type": self.processor_type, "precision": self.precision, "dtype": self.dtype}

    @property
    def context(self) -> Context:
        """The network's own under `lock`, and otherwise the calling thread's."""
        return Context._kinds[self.processor_type]._default(self.device_id)

    @property
    def parameters(self) -> dict[str, Connector]:
        return self.store.container.parameters

    @property
    def losses(self) -> list[Node]:
        return [node for node in self.scope.walk() if node._source is node and node._is_loss]

    @property
    def training_seed(self) -> int:
        """It changes with the steps taken, so that a second fit does not repeat the first's draws."""
        return seed_of(self.seed, self.steps_taken)

    def require_losses(self) -> list[Node]:
        if not self.losses:
            raise FieldError(f"{self.name} declares no loss, such as SoftmaxCe")
        return self.losses

    def node(self, field: str | Node) -> Node:
        name = field.name if isinstance(field, Node) else field
        if isinstance(name, Field):
            raise TypeError("give a field by its name, or from the instance and not from the class")
        if not isinstance(name, str):
            first = next(iter(self.inputs.forms))
            raise TypeError(f"a field's name comes first, and inputs go by theirs, as in {first}=...")
        nodes = {node.name: node for node in self.scope.walk()}
        members = self.scope.schema._members
        nodes |= {key: self.scope.node(each) for key, each in members.items() if isinstance(each, Field)}
        if name not in nodes:
            raise ValueError(f"{self.name} has no field {name!r}{suggestion(name, nodes)}")
        return nodes[name]
