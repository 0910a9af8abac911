"""The base of declared models."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import ArrayLike

from pyquagga._base import settings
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
from pyquagga.network._core.timelines import RealignedError, Timelines
from pyquagga.network._core.wiring import Wiring
from pyquagga.network._export import export, export_decoder
from pyquagga.network._fields.apply import Parameter, chooses_blocks
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._fitting.arguments import ONE_EPOCH, Arguments, Callback, Metric
from pyquagga.network._fitting.data import Data
from pyquagga.network._fitting.run import Run
from pyquagga.network._fitting.scoring import evaluate
from pyquagga.network._generating.generation import Generation, Hypothesis
from pyquagga.network._generating.options import DecodingOptions
from pyquagga.network._running.history import History
from pyquagga.network._running.passes import Inference, Metrics
from pyquagga.network._running.questions import question
from pyquagga.network._running.stream import Stream
from pyquagga.network._summary import describe, summarise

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
        options: A value for each Option, by its name. Unless the class has Options of these names, also
            `device`, which is 'gpu' or 'cpu', and `precision`, which is 'fp32', 'tf32' or 'mixed'. They take
            the place of ``pyquagga.processor_type`` and ``pyquagga.precision``.
    """

    _reserved = (
        *("build", "evaluate", "export_onnx", "fit", "load", "load_state_dict", "parameters", "predict"),
        *("probabilities", "save", "state_dict", "summary", "device_id", "seed"),
    )

    def __init__(self, /, *, seed: int = 0, device_id: int | None = None, **options: Any) -> None:
        with settings.using(**self._take_settings(options)):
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
        epochs: float = ONE_EPOCH,
        steps: int | None = None,
        batch: int = 32,
        accumulate: int = 1,
        window: int | None = None,
        shuffle: bool = True,
        lr: Any = 3e-3,
        warmup: float = 0,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        optimizer: Callable[[list[Connector], Any], Any] | None = None,
        average: float | None = None,
        valid_every: int | None = None,
        metrics: Mapping[str, Metric] | None = None,
        monitor: str = "loss",
        maximize: bool | None = None,
        patience: int | None = None,
        checkpoint: _Path | None = None,
        callbacks: Iterable[Callback] = (),
        observers: Iterable[Any] = (),
        verbose: bool = True,
    ) -> History:
        """Minimise the sum of the losses, going on from the present weights with a new optimizer.

        Args:
            train: The data: a dict of lists by input name, or a list of dicts or tuples. Or, to be read a
                buffer at a time: anything else with ``__len__`` and ``__getitem__`` or, with `steps`, a
                generator or a function that returns an iterable. Large memory maps and sliding windows in
                a dict are read in that way too.
            valid: Held-out data in any of those forms.
            epochs: How many passes to make over `train`. It may be fractional.
            steps: How many steps to take, in place of `epochs`. Data that ends is read again.
            batch: The number of examples that the device works on at once.
            accumulate: Each step adds up the gradients of so many batches, as if they were one.
            window: Take a step for every so many steps of a batch's sequences, and carry the recurrent
                states on without their gradient: truncated backpropagation through time.
            shuffle: Whether to shuffle the examples, and batch those of like length together.
            lr: The learning rate, which falls to zero along a cosine. Or a policy, which is notified after
                each step or, if it takes a loss as PlateauValuePolicy does, after each validation.
            warmup: The steps, or if below 1 the share of the run, in which the rate first rises linearly.
            weight_decay: That of AdamW: each step multiplies the weights by ``1 - rate * weight_decay``.
            clip_norm: The gradient is scaled down to this norm. None means 5, and ``math.inf`` never.
            optimizer: ``optimizer(parameters, policy)`` makes the step. By default Adam, which alone takes
                `weight_decay` and `clip_norm` from here.
            average: The decay of a moving average of the weights, such as 0.999, which is what is validated
                and kept. With 1, all steps count equally.
            valid_every: The steps between validations. By default an epoch's, or a tenth of the run if
                epochs have no known length.
            metrics: By name, more scores on `valid`: ``function(predictions, targets)`` gives a number, from
                what `predict` gives and the targets in the same form.
            monitor: The score on `valid` that `patience` and a policy go by, such as 'accuracy'.
            maximize: Whether a higher `monitor` is better. Only a function of your own needs it.
            patience: Stop after this many validations in which `monitor` did not improve, and keep the best
                weights.
            checkpoint: A folder to save to: every ten seconds or so, on Ctrl-C or SIGTERM, and at the end.
                The same call goes on from there, to the bits of an unbroken run. `load` opens it.
            callbacks: Each is called as ``callback(step, scores)``: with `loss` and `lr` as training goes,
                and with `valid_loss` and the like after each validation.
            observers: Objects whose ``notify()`` is called after each step.
            verbose: Whether to show a progress bar, and print a line to stderr for each validation or epoch.

        Returns:
            The History of the losses and scores.

        Raises:
            DivergenceError: If the loss or a gradient is no longer finite.
            CheckpointError: If `checkpoint` cannot be used, or is from other data, options or fields.
        """
        arguments = Arguments(
            epochs=epochs,
            steps=steps,
            batch=batch,
            accumulate=accumulate,
            window=window,
            shuffle=shuffle,
            lr=lr,
            warmup=warmup,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            optimizer=optimizer,
            average=average,
            valid_every=valid_every,
            metrics={} if metrics is None else metrics,
            monitor=monitor,
            maximize=maximize,
            patience=patience,
            checkpoint=checkpoint,
            callbacks=callbacks,
            observers=list(observers),
            verbose=verbose,
        )
        run = Run(self._state, self._inference.evaluation, train, valid, arguments)
        with self._training_lock:
            return run.train()

    def evaluate(self, data: Any = None, /, **inputs: Any) -> Metrics:
        """Score the network on `data`, in any form that `fit` takes, or on `inputs` as lists by name.

        Beside `data`, ``window=n`` runs long sequences n steps at a time with the states carried, which gives
        the same scores in bounded memory.

        Returns:
            The mean `loss`, the `count` of examples or steps behind it and, for classes, the `accuracy`.
            A Ctc loss has an `error_rate` and a `token_error_rate` instead.
            With several losses, `loss` is their sum, and each has ``<name>.loss`` and so on.
        """
        window = None if data is None else inputs.pop("window", None)  # Otherwise it may name an input.
        return evaluate(self._state, self._inference, data_or_inputs(data, inputs), window)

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

    def generate(
        self,
        data: Any = None,
        /,
        *,
        field: str | Node | None = None,
        beam: int = 1,
        n: int | None = None,
        length_penalty: float = 0.0,
        max_length: int | Sequence[int] | None = None,
        prefix: Sequence[Sequence[int]] | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        **inputs: Any,
    ) -> list[list[Hypothesis]]:
        """Decode the sequences that a TeacherForcing has taught: greedily, by beam search or by sampling.

        For a Ctc loss it is a prefix beam search, which takes only `beam` and `n`.

        Args:
            data: The inputs, in any form that `evaluate` takes. Or give `inputs`, as lists by name.
            field: The loss, or its name, if there are several that can be decoded.
            beam: How many hypotheses an example has. One that has ended keeps its place.
            n: How many results an example gets at most: by default `beam`. In sampling, the number of draws.
            length_penalty: Results are ranked by ``log_probability / length ** length_penalty``, where the
                end counts as a token.
            max_length: The most tokens to make, the end included: one number, or one for each example. By
                default 50 more than twice the example's longest input.
            prefix: For each example, ids that the decoder reads first. They are no part of the results.
            temperature: Sample from ``softmax(scores / temperature)``. At 0 that is greedy.
            top_k: Sample among so many of the likeliest tokens.
            top_p: Sample among the fewest likeliest tokens that have this much of the probability.
            seed: With an example's position in the call, it decides the samples.

        Returns:
            For each example a list of Hypothesis: the best first or, in sampling, in the order drawn.
        """
        options = DecodingOptions(
            beam, n, length_penalty, max_length, prefix, temperature, top_k, top_p, seed
        )
        return self._generation.run(field, data_or_inputs(data, inputs), options)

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
        """The network that `save` wrote, or the weights to use from a `checkpoint` of `fit`.

        Args:
            folder: Where it was saved, by this class.
            device_id: The device to run on. By default the current one.
            options: Values that replace the saved ones, or that could not be saved. Also `device` and
                `precision`, as for a new network; neither is saved.

        Raises:
            CheckpointError: If the folder is damaged, or does not fit the class.
        """
        with settings.using(**cls._take_settings(options)):
            return _folder.load(cls, folder, options, partial(cls._restored, device_id=device_id))

    def export_onnx(
        self, path: _Path, *fields: str | Node, state: bool = False, decoder: _Path | None = None
    ) -> None:
        """Write an ONNX model, whose inputs and outputs are batch-major and named as the fields are.

        Args:
            path: The file, which is replaced as a whole or not at all.
            fields: The outputs, or their names. By default the scores of the losses.
            state: Whether it takes each recurrent state, named as in `Stream.state`, and gives the next
                under that name with ``.next``.
            decoder: For a network that can `generate`, a second file, which takes one step of the decoder.
                `path` then gets the encoder, whose outputs are named as that step's inputs.
        """
        nodes = [self._state.node(field) for field in fields]
        if decoder is None:
            write = partial(export, self._state, path, nodes, with_state=state)
        elif state or len(nodes) > 1:
            raise ValueError("with decoder, name one loss at most, and leave state out: a step always has it")
        else:
            write = partial(export_decoder, self._state, path, decoder, nodes[0] if nodes else None)
        _ranks.current().first_alone("exporting", write)

    def __repr__(self) -> str:
        return describe(self._state) if "_state" in vars(self) else super().__repr__()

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
    def _take_settings(cls, options: dict[str, Any]) -> dict[str, str]:
        """Move `device` and `precision` out of `options`, unless the class has Options of those names."""
        known = {
            "device": ("processor_type", settings.PROCESSOR_TYPES),
            "precision": ("precision", settings.PRECISIONS),
        }
        taken = {}
        for name, (setting, allowed) in known.items():
            if name not in cls._defaults() and (value := options.pop(name, None)) is not None:
                taken[setting] = settings.one_of(name, value, allowed)
        return taken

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
        timelines = Timelines()
        while True:  # Each further round has learnt the length of one more input.
            self._state = NetworkState(type(self), options, seed, device_id, weights, timelines)
            with contextlib.suppress(RealignedError):
                self._check_fields()
                break
        self._inference = Inference(self._state)
        self._generation = Generation(self._state, self._inference)
        self._training_lock = threading.RLock()  # Training graphs share the gradient buffers.

    def _check_fields(self) -> None:
        state = self._state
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
        """For a job, whose data is lists in memory."""
        needs = self._inference.evaluation.needs
        (examples,) = Data(data, name, self._state.inputs, needs, streams_iterables=False).parts()
        return examples

    def _ask(self, field: str | Node | None, role: str, inputs: Mapping[str, Any]) -> Any:
        asked = question(self._state, field, role)
        return asked.answer(self._inference.collect(asked.targets, inputs))
