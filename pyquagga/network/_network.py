"""The base of declared models."""

from __future__ import annotations

import math
import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import ArrayLike

from pyquagga._base.fixed_arguments import FixedArguments
from pyquagga._system import ranks as _ranks
from pyquagga.blocks._data.examples import Examples
from pyquagga.connector import Connector
from pyquagga.network import _folder
from pyquagga.network._core.builder import require_count
from pyquagga.network._core.checked_graph import CheckedGraph
from pyquagga.network._core.data import data_or_inputs
from pyquagga.network._core.field import Declaration, FieldError
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import Schema
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._core.wiring import Wiring
from pyquagga.network._export import export
from pyquagga.network._fields.apply import Parameter, chooses_blocks
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._running import fitting
from pyquagga.network._running.batches import Batches, ShuffledBatches
from pyquagga.network._running.passes import Inference, Metrics, WindowedEvaluation
from pyquagga.network._running.questions import question
from pyquagga.network._running.stream import Stream
from pyquagga.network._running.trainers import trainer_kind
from pyquagga.network._running.training import History, Recipe
from pyquagga.network._running.windows import WindowedBatches
from pyquagga.network._summary import summarise

if TYPE_CHECKING:
    from typing_extensions import Self

_Path = str | os.PathLike[str]


class Network(Schema, FixedArguments):
    """A model whose class body is its schema::

        class Tagger(Network):
            words = Tokens(vocabulary=10_000)
            tags = Tokens(vocabulary=17)
            hidden = Lstm(Embedding(words, 128), 256, bidirectional=True)
            loss = SoftmaxCe(Dense(hidden, 17), tags)

    Instantiating it makes the parameters and checks every field. The network keeps the processor type, dtype
    and precision of that moment. Any number of threads may call its methods at once; they take turns.

    Data is a dict of lists by input name, a list of dicts, or a list of tuples in the order of the inputs.

    Args:
        seed: Decides the initial weights, the order of the batches and every other random number.
        device_id: The device to run on. By default the current one.
        options: A value for each Option, by its name.
    """

    _reserved = (
        *("build", "evaluate", "export_onnx", "fit", "load", "load_state_dict", "parameters", "predict"),
        *("probabilities", "save", "state_dict", "summary", "device_id", "seed"),
    )

    def __init__(self, /, *, seed: int = 0, device_id: int | None = None, **options: Any) -> None:
        self._set_up(options, operator.index(seed), device_id, None)

    @property
    def parameters(self) -> dict[str, Connector]:
        """The parameters by ``<field>.<name>``. A tied one is there once; a frozen one has no gradient."""
        return dict(self._state.parameters)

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
        window: int | None = None,
    ) -> History:
        """Minimise the sum of the losses, going on from the present weights with a new optimizer.

        Args:
            train: The data: a dict of lists by input name, or a list of dicts or tuples.
            valid: Held-out data in the same form, which is scored after each epoch.
            epochs: How many passes to make over `train`. It may be fractional.
            batch: The number of examples in each step.
            lr: The learning rate, which falls to zero along a cosine; or a policy, notified after each step.
            optimizer: ``optimizer(parameters, policy)`` makes the step. By default Adam, with the
                gradient's norm clipped to 5.
            patience: Stop after this many epochs in which `monitor` did not improve, and keep the best
                weights.
            monitor: The score on `valid` that `patience` goes by, such as 'loss' or 'accuracy'.
            shuffle: Whether to shuffle the examples, and batch those of like length together.
            observers: Objects whose ``notify()`` is called after each step.
            verbose: Whether to print a line to stderr for each epoch.
            window: Take a step for every so many steps of a batch's sequences, and carry the recurrent
                states on without their gradient: truncated backpropagation through time.

        Returns:
            The History of the losses and scores.

        Raises:
            DivergenceError: If the loss or a gradient is no longer finite.
        """
        state, evaluation = self._state, self._inference.evaluation
        examples = self._examples(train, "train")
        held_out = None if valid is None else self._examples(valid, "valid")
        if patience is not None and held_out is None:
            raise ValueError("patience needs valid data to judge by")
        fitting.require_metric(monitor, evaluation.scores)
        if patience is None and monitor != "loss":
            warnings.warn(f"without patience, monitor={monitor!r} chooses no weights", stacklevel=2)
        if optimizer is not None and not callable(optimizer):
            raise TypeError("optimizer must make a step from the parameters and a policy, as SgdStep does")
        ranks = _ranks.join()
        min_rows = fitting.min_rows(state.scope.walk(), ranks.size)
        if window is not None:
            window = require_count("window", window)
            if held_out is not None:
                with state.lock:
                    evaluation = WindowedEvaluation(state, held_out, window)
        score = evaluation.share if ranks.is_launched else evaluation.queue
        validation = None if held_out is None else partial(score, held_out)
        verbose = verbose and ranks.is_main_rank
        with self._training_lock:
            seed, rows = state.training_seed, require_count("batch", batch)
            order = seed if shuffle else None
            batches: Batches = (
                ShuffledBatches(state.inputs, examples, rows, order, min_rows=min_rows)
                if window is None
                else WindowedBatches(state, examples, rows, window, order)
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
                recipe = replace(recipe, optimizer=optimizer)
            history = History()
            lines = fitting.EpochLines(recipe.steps, batches.steps_per_epoch, held_out is not None, verbose)
            with state.lock:
                trainer = trainer_kind()(state, batches, recipe, history, validation)
                fitting.warn_of_unreached_parameters(trainer.graph)
            try:
                trainer.train(lines, observers)
            finally:
                state.steps_taken += history.step
        return history

    def evaluate(self, data: Any = None, /, **inputs: Any) -> Metrics:
        """Score the network on `data`, in any form that `fit` takes, or on `inputs` as lists by name.

        Returns:
            The mean `loss`, the `count` of examples or steps behind it and, for classes, the `accuracy`.
            With several losses, `loss` is their sum, and each has ``<name>.loss`` and so on.
        """
        return self._inference.evaluate(self._examples(data_or_inputs(data, inputs), "the data"))

    def predict(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """For each example, in order, what the loss predicts or what `field` computes.

        Args:
            field: A field, or its name. By default the losses or, if there is none, the last field.
            inputs: By name, a list with an entry for each example. Only those that the result depends on
                are needed.

        Returns:
            For a sequence, a list of (length, width) arrays, and otherwise one (N, *shape) array. Ids lack
            the last axis. Several losses give a dict of such results by name.
        """
        return self._ask(field, "prediction", inputs)

    def probabilities(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """For each example, in order, the probability of each of K classes.

        Args:
            field: A loss that classifies, or its name. By default all such losses.
            inputs: By name, a list with an entry for each example.

        Returns:
            For a sequence, a list of (length, K) arrays, and otherwise one (N, K) array. Several losses give
            a dict of such results by name.
        """
        return self._ask(field, "probabilities", inputs)

    def stream(self, batch: int = 1) -> Stream:
        """A Stream of `batch` rows, which predicts for sequences that arrive in chunks or step by step.

        Streams are independent of each other, and of `predict`.
        """
        return Stream(self._state, require_count("batch", batch))

    def build(self, batch: int, length: int = 1) -> Wiring:
        """The network as a Model of ordinary blocks, for a training loop of your own.

        Args:
            batch: The most examples that a batch will have.
            length: The most steps that a sequence will have.

        Returns:
            A Wiring, with the `model`, the trainable `parameters`, and `feed` to upload a batch.
        """
        state, sizes = self._state, (require_count("batch", batch), require_count("length", length))
        targets = [(node, "") for node in state.scope.walk()]
        with self._training_lock:
            return Wiring(Graph(state, targets, *sizes, training=True, seed=state.training_seed))

    def summary(self) -> str:
        """A table of the fields, with their shapes and numbers of parameters."""
        return summarise(self._state.scope)

    def state_dict(self) -> Arrays:
        """Copies of all the weights, as numpy arrays named ``<field>.<parameter>``."""
        with self._state.lock:
            return self._state.store.container.state_dict()

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Take `arrays`, named and shaped as `state_dict` gives them. On any mismatch nothing changes."""
        with self._state.lock:
            self._state.store.load(arrays)

    def save(self, folder: _Path) -> None:
        """Write the options and weights to `folder`, replacing any network there, whole or not at all."""
        with self._state.lock:
            _ranks.join().first_alone("saving", partial(_folder.save, self._state, folder))

    @classmethod
    def load(cls, folder: _Path, /, *, device_id: int | None = None, **options: Any) -> Self:
        """The network that `save` wrote, on the current processor type.

        Args:
            folder: Where it was saved, by this class.
            device_id: The device to run on. By default the current one.
            options: Values that replace the saved ones, or that could not be saved.

        Raises:
            CheckpointError: If the folder is damaged, or does not fit the class.
        """
        return _folder.load(cls, folder, options, partial(cls._restored, device_id=device_id))

    def export_onnx(self, path: _Path, *fields: str | Node, state: bool = False) -> None:
        """Write an ONNX model, whose inputs and outputs are batch-major and named as the fields are.

        Args:
            path: The file, which is replaced as a whole or not at all.
            fields: The outputs, or their names. By default the scores of the losses.
            state: Whether it takes each recurrent state, named as in `Stream.state`, and gives the next
                under that name with ``.next``.
        """
        nodes = [self._state.node(field) for field in fields]
        _ranks.current().first_alone("exporting", partial(export, self._state, path, nodes, with_state=state))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Declaration) and name not in self._members:
            raise AttributeError(f"{name} would be no part of the network; declare it in the class body")
        super().__setattr__(name, value)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be copied or pickled; "
            "use save and load, or state_dict and load_state_dict"
        )

    @classmethod
    def _restored(
        cls,
        options: Mapping[str, Any],
        weights: Arrays,
        seed: int = 0,
        steps_taken: int = 0,
        device_id: int | None = None,
    ) -> Self:
        network = object.__new__(cls)
        network._set_up(options, seed, device_id, weights)
        network._state.steps_taken = steps_taken
        network._fix_names()
        return network

    def _set_up(
        self, options: Mapping[str, Any], seed: int, device_id: int | None, weights: Arrays | None
    ) -> None:
        self._require_unchanged()
        self._state = state = NetworkState(type(self), options, seed, device_id, weights)
        self._inference = Inference(state)
        self._training_lock = threading.RLock()  # Training graphs share the gradient buffers.
        if not self._fields(DataField):
            raise FieldError(f"{state.name} declares no input, such as Tokens or Vector")
        # The inputs go first, since tuples of data follow their order.
        fields = self._fields(DataField) | self._fields()
        with state.lock:
            CheckedGraph(state, [state.scope.node(field) for field in fields.values()], 2, 2)
            # Shapes that fit by coincidence, as 2 weights for 2 examples do, no longer fit at other sizes.
            if any(isinstance(node._field, Parameter) or chooses_blocks(node) for node in state.scope.walk()):
                CheckedGraph(state, state.scope.walk(), 3, 4)
        state.store.close()

    def _bound(self, member: Declaration) -> Any:
        return self._state.scope.bound(member)

    def _examples(self, data: Any, name: str) -> Examples:
        inputs, needs = self._state.inputs, self._inference.evaluation.needs
        try:
            examples = inputs.examples(data, needs)
            inputs.check_targets(examples)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        if not examples.count:
            raise ValueError(f"{name} has no examples")
        return examples

    def _ask(self, field: str | Node | None, role: str, inputs: Mapping[str, Any]) -> Any:
        asked = question(self._state, field, role)
        return asked.answer(self._inference.collect(asked.targets, inputs))
