"""The base of declared models."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import ArrayLike

from pyquagga._base import dtypes, settings
from pyquagga._system import ranks as _ranks
from pyquagga.blocks._data.examples import Examples
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.network import _folder
from pyquagga.network._core.builder import require_count, seed_of
from pyquagga.network._core.data import Inputs, either
from pyquagga.network._core.field import Declaration, Field, FieldError
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node, Scope
from pyquagga.network._core.schema import Schema, suggestion
from pyquagga.network._core.store import Arrays, Store
from pyquagga.network._core.wiring import Wiring
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.inputs import Data
from pyquagga.network._fields.losses import Loss, classifies
from pyquagga.network._running import fitting
from pyquagga.network._running.batches import ShuffledBatches
from pyquagga.network._running.passes import Evaluation, Metrics, Pass
from pyquagga.network._running.trainers import trainer_kind
from pyquagga.network._running.training import History, Recipe
from pyquagga.network._summary import summarise

if TYPE_CHECKING:
    from typing_extensions import Self

_Path = str | os.PathLike[str]


class Network(Schema):
    """A model whose class body is its schema::

        class Tagger(Network):
            words = Tokens(vocabulary=10_000)
            tags = Tokens(vocabulary=17)
            hidden = Lstm(Embedding(words, 128), 256, bidirectional=True)
            loss = SoftmaxCe(Dense(hidden, 17), tags)

    Instantiating it takes values for its Options, makes the parameters from `seed`, and builds the blocks,
    which checks every field. The network keeps the processor type, dtype and precision of that moment.

    Data is a dict of lists by input name, or a list of dicts, or of tuples in the order of the inputs.
    """

    _reserved = (
        *("build", "evaluate", "export_onnx", "fit", "load", "load_state_dict", "parameters", "predict"),
        *("probabilities", "save", "state_dict", "summary", "device_id", "seed"),
    )

    def __init__(self, /, *, seed: int = 0, device_id: int | None = None, **options: Any) -> None:
        self._set_up(options, operator.index(seed), device_id, None)

    @property
    def parameters(self) -> dict[str, Connector]:
        """By ``<field>.<name>``. A tied parameter is there once, and a frozen one has no gradient."""
        return dict(self._store.container.parameters)

    def fit(
        self,
        train: Any,
        valid: Any = None,
        *,
        epochs: float = 1,
        batch: int = 32,
        lr: Any = 3e-3,
        optimizer: Callable[[list[Connector], Any], Any] | None = None,
        patience: int | None = None,
        monitor: str = "loss",
        shuffle: bool = True,
        observers: Iterable[Any] = (),
        verbose: bool = True,
    ) -> History:
        """Minimise the sum of the losses, going on from the present weights. `valid` is scored each epoch.

        `lr` falls to zero along a cosine, unless it is a policy. ``optimizer(parameters, policy)`` makes
        the step, by default Adam with the gradient's norm clipped to 5. With `patience`, training ends
        after that many epochs in which `monitor` did not improve, and the best weights are kept.
        `observers` are notified after each step.
        """
        examples = self._examples(train, "train")
        held_out = None if valid is None else self._examples(valid, "valid")
        if patience is not None and held_out is None:
            raise ValueError("patience needs valid data to judge by")
        fitting.require_metric(monitor, self._evaluation.scores)
        seed = seed_of(self._seed, self._steps_taken)  # A second fit must not repeat the first's draws.
        ranks = _ranks.join()
        fewest = fitting.fewest_rows(self._scope.walk(), ranks.size)
        batches = ShuffledBatches(
            self._inputs, examples, require_count("batch", batch), seed if shuffle else None, fewest=fewest
        )
        recipe = Recipe(
            steps=math.ceil(fitting.require_positive("epochs", epochs) * batches.steps_per_epoch),
            rate=fitting.require_rate(lr),
            validation_period=batches.steps_per_epoch,
            seed=seed,
            patience=None if patience is None else require_count("patience", patience),
            monitor=monitor,
        )
        if optimizer is not None:
            if not callable(optimizer):
                raise TypeError(
                    "optimizer must make a step from the parameters and a policy, as SgdStep does"
                )
            recipe = replace(recipe, optimizer=optimizer)
        history = History()
        score = self._evaluation.share if ranks.is_launched else self._evaluation.queue
        validation = None if held_out is None else partial(score, held_out)
        verbose = verbose and ranks.is_main_rank
        lines = fitting.EpochLines(recipe.steps, batches.steps_per_epoch, held_out is not None, verbose)
        try:
            trainer_kind()(self, batches, recipe, history, validation).train(lines, observers)
        finally:
            self._steps_taken += history.step
        return history

    def evaluate(self, data: Any = None, /, **inputs: Any) -> Metrics:
        """The `loss`, the `count` of examples or steps behind it and, for classes, the `accuracy`."""
        results: list[Metrics] = []
        self._evaluation.queue(self._examples(either(data, inputs), "the data"), results.append)
        self._context.synchronize()
        return results[0]

    def predict(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """For each example, in order, what the loss predicts or what `field` computes.

        Sequences give a list of arrays, and anything else one array. Several losses give a dict by name.
        Only the inputs that this depends on are needed.
        """
        return self._ask(field, "prediction", inputs)

    def probabilities(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """Like `predict`, but the probability of each class."""
        return self._ask(field, "probabilities", inputs)

    def build(self, batch: int, length: int = 1) -> Wiring:
        """The network as a Model of ordinary blocks, for a loop of your own, with room for such batches."""
        sizes = require_count("batch", batch), require_count("length", length)
        targets = [(node, "") for node in self._scope.walk()]
        return Wiring(
            Graph(self, targets, *sizes, training=True, seed=seed_of(self._seed, self._steps_taken))
        )

    def summary(self) -> str:
        """A table of the fields, with their shapes and numbers of parameters."""
        return summarise(self._scope)

    def state_dict(self) -> Arrays:
        return self._store.container.state_dict()

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Take what `state_dict` returned. On any mismatch nothing changes."""
        self._store.load(arrays)

    def save(self, folder: _Path) -> None:
        """Write the options and weights, replacing any network saved there, as a whole or not at all."""
        _ranks.join().first_alone("saving", partial(_folder.save, self, folder))

    @classmethod
    def load(cls, folder: _Path, /, *, device_id: int | None = None, **options: Any) -> Self:
        """The saved network, on the current processor type. `options` replace the saved ones."""
        return _folder.load(cls, folder, device_id, options)

    def export_onnx(self, path: _Path, *fields: str | Node) -> None:
        """Write an ONNX model that computes `fields`, by default the scores of the losses."""
        from pyquagga.network._onnx.export import export

        _ranks.current().first_alone("exporting", partial(export, self, path, [*map(self._node, fields)]))

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be copied or pickled; "
            "use save and load, or state_dict and load_state_dict"
        )

    @classmethod
    def _restored(
        cls, options: Mapping[str, Any], weights: Arrays, seed: int = 0, device_id: int | None = None
    ) -> Self:
        network = object.__new__(cls)
        network._set_up(options, seed, device_id, weights)
        return network

    def _set_up(
        self, options: Mapping[str, Any], seed: int, device_id: int | None, weights: Arrays | None
    ) -> None:
        self._scope = Scope(self, type(self), self._option_values(options))
        dtype = dtypes.name_of(settings.dtype())
        self._settings = {
            "processor_type": settings.processor_type(),
            "precision": settings.precision(),
            "dtype": dtype if dtype in dtypes.FLOATS else "float",
        }
        self._seed, self._steps_taken = seed, 0
        self._device_id = Context.default(device_id).device_id
        self._store = Store(seed, self._settings["dtype"], self._device_id, weights)
        self._inputs = Inputs(self._settings["dtype"])
        self._passes: dict[tuple[Target, ...], Pass] = {}
        if not self._fields(Data):
            raise FieldError(f"{type(self).__name__} declares no input, such as Tokens or Vector")
        # The inputs go first, since tuples of data follow their order.
        fields = self._fields(Data) | self._fields()
        graph = Graph(self, [(self._scope.node(field), "") for field in fields.values()], 2, 2)
        self._store.close()
        self._losses = [
            node
            for node in self._scope.walk()
            if node._source is node and not isinstance(graph.value(node).output, Connector)
        ]

    def _bound(self, member: Declaration) -> Any:
        return self._scope.bound(member)

    @property
    def _context(self) -> Context:
        return Context._kinds[self._settings["processor_type"]]._default(self._device_id)

    @cached_property
    def _evaluation(self) -> Evaluation:
        return Evaluation(self)

    def _require_losses(self) -> list[Node]:
        if not self._losses:
            raise FieldError(f"{type(self).__name__} declares no loss, such as SoftmaxCe")
        return self._losses

    def _node(self, field: str | Node) -> Node:
        name = field.name if isinstance(field, Node) else field
        if not isinstance(name, str):
            first = next(iter(self._inputs.forms))
            raise TypeError(f"a field's name comes first, and inputs go by theirs, as in {first}=...")
        nodes = {node.name: node for node in self._scope.walk()}
        nodes |= {key: self._scope.node(f) for key, f in self._members.items() if isinstance(f, Field)}
        if name not in nodes:
            raise ValueError(f"{type(self).__name__} has no field {name!r}{suggestion(name, nodes)}")
        return nodes[name]

    def _outputs(self) -> list[Node]:
        """What the network is asked for by default: the losses that can predict, or else its last value."""
        values = [node for node in self._scope.walk() if node._source not in self._losses]
        named = [node for node in values if node._user is None and not isinstance(node._field, Data)]
        return [node for node in self._losses if isinstance(node._field, Loss)] or (named or values)[-1:]

    def _examples(self, data: Any, name: str) -> Examples:
        needs = self._evaluation.needs
        try:
            examples = self._inputs.examples(data, needs)
            self._inputs.check_targets(examples)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        if not examples.count:
            raise ValueError(f"{name} has no examples")
        return examples

    def _ask(self, field: str | Node | None, role: str, inputs: Mapping[str, Any]) -> Any:
        nodes = self._outputs() if field is None else [self._node(field)]
        if role == "probabilities":
            nodes = [node for node in nodes if classifies(node._source._field)] or nodes
        targets = []
        for node in nodes:
            source = node._source
            if classifies(source._field) or (isinstance(source._field, Loss) and role == "prediction"):
                targets.append((source, role))
            elif role == "probabilities" or source in self._losses or isinstance(source._field, Parameter):
                raise ValueError(f"{node.name} gives no {role}; name another field")
            else:
                targets.append((source, ""))
        results = self._collect(targets, inputs)
        return dict(zip((node.name for node in nodes), results, strict=True)) if nodes[1:] else results[0]

    def _collect(self, targets: Iterable[Target], inputs: Any) -> list[Any]:
        key = tuple(targets)
        if key not in self._passes:
            self._passes[key] = Pass(self, key)
        return self._passes[key].collect(self._inputs.examples(inputs, self._passes[key].needs))
