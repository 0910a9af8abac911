import logging
from types import SimpleNamespace

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import DropoutBlock, SequencerBlock, SoftmaxCeBlock
from pyquagga.context import Context, GpuContext
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import (
    Bproper,
    Fproper,
    TrainLossTracker,
    ValidAccuracyTracker,
    Validator,
    ValidLossTracker,
)
from pyquagga.learning.policies import ConditionalValuePolicy, FixedValuePolicy
from pyquagga.learning.stopping_criteria import EarlyStoppingCriterion, MaxIterCriterion
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List
from tests.support.helpers import assert_close, constant, loss_of, matrix, subclass
from tests.support.reporting import Log, Recorder
from tests.support.training import LanguageModel

FORMS = {"whole": SoftmaxCeBlock, "unrolled": subclass(SoftmaxCeBlock)}


class Data:
    """Uploads each batch to `inputs`, and raises StopIteration after the last."""

    def __init__(self, inputs, batches):
        self.inputs, self.batches = inputs, batches
        self.set_testing_mode()

    def set_testing_mode(self):
        self._remaining = iter(self.batches)

    def fprop(self):
        for target, values in zip(self.inputs, next(self._remaining), strict=True):
            target.assign_npa(
                Context.default(), np.asarray(values, "f4" if target.dtype == "float" else "i4")
            )


class Scripted:
    """A user's loss block, whose attributes arrive by callback."""

    def __init__(self, *results):
        self.context, self._results = Context(), iter(results)

    def calculate_loss(self, context):
        context.add_callback(vars(self).update, next(self._results))


def classifier(*batches):
    """A model over batches of (scores, labels, mask), and its loss block."""
    rows = ShapeElement(max(len(scores) for scores, _, _ in batches))
    classes, label_columns = (len(each[0]) for each in batches[0][:2])
    labels = Matrix.empty(rows, label_columns, "int" if label_columns == 1 else "float")
    inputs = [Matrix.empty(rows, classes), labels, Matrix.empty(rows, 1)]
    loss = SoftmaxCeBlock(*inputs)
    return Model([Data(inputs, batches), loss]), loss


def tagger(form, T, *batches):
    """The same for sequences of (T, B, ...) arrays, built while no step is active."""
    length = ShapeElement(T)
    scores, labels, mask = (np.shape(each)[1:] for each in batches[0])
    inputs = [
        Matrix._kind()._zeros((length, ShapeElement(shape[0]), shape[1]), dtype, 0)
        for shape, dtype in ((scores, "float"), (labels, "int"), (mask, "float"))
    ]
    steps = [List([each[t] for t in range(T)], length) for each in inputs]
    length[:] = 0
    loss = SequencerBlock(FORMS[form], [], steps)
    return Model([Data(inputs, batches), loss]), loss


def validating(model, tracker, period=1):
    validator = Validator(model, period)
    validator.add_fprop_observer(tracker)
    validator.add_observer(tracker)
    return validator


def notify(observer, times):
    for _ in range(times):
        observer.notify()


def validated(kind, model, loss, times=1):
    """The values that a tracker passes on."""
    tracker, seen = kind(loss, Log()), Recorder()
    tracker.add_observer(seen)
    notify(validating(model, tracker), times + 1)
    return seen.values


def trained(block, period, times):
    tracker, seen = TrainLossTracker(block, period, Log()), Recorder()
    tracker.add_observer(seen)
    notify(tracker, times)
    return seen.values


def one_batch():
    return Model([Data([], [[]])])


def cross_entropies(scores, labels):
    scores = np.asarray(scores, np.float64)
    return np.log(np.exp(scores).sum(-1, keepdims=True)) - np.take_along_axis(scores, np.asarray(labels), -1)


def test_train_loss_is_reported_within_the_call_that_it_belongs_to(backend):
    log, seen, reports = Log(), Recorder(), []
    tracker = TrainLossTracker(Scripted(*({"loss": loss} for loss in (1, 2, 6, 4, 5, 9))), 2, log)
    tracker.add_observer(seen)
    for _ in range(6):
        tracker.notify()
        reports.append(len(seen.values))
    assert reports == [0, 0, 1, 1, 2, 2]
    assert seen.values == [3, 4.5]
    assert log.lines == ["Iteration 2: train loss: 3.0000", "Iteration 4: train loss: 4.5000"]


@pytest.mark.parametrize(
    ("first", "second", "mean"),
    [
        ({"loss": [1.0, 2.0]}, {"loss": [6.0]}, 3),
        ({"loss": np.float32(1)}, {"loss": np.array(2.0)}, 1.5),
        ({"loss": np.array([1, 2])}, {"loss": ([3.0], [4.0, 5.0])}, 3),
        ({"loss": 1.0, "count": 3}, {"loss": 5.0, "count": np.int32(1)}, 2),
        ({"loss": [1.0, 5.0], "count": [3.0, None]}, {"loss": [], "count": []}, 2),
        ({"loss": np.nan, "count": 0}, {"loss": 5.0, "count": 0.5}, 5),
        ({"loss": np.nan}, {"loss": 5.0}, np.nan),
    ],
)
def test_a_users_losses_and_counts_may_take_any_form(backend, first, second, mean):
    np.testing.assert_equal(trained(Scripted(first, second), 1, 2), [mean])


def test_a_users_loss_block_needs_no_context_and_may_be_sequenced(backend):
    class Sum:
        def __init__(self, x):
            self.x = x

        def calculate_loss(self, context):
            context.add_callback(lambda x: setattr(self, "loss", x.sum()), self.x.to_host(context))

    assert trained(Sum(constant([[1, 2]])), 1, 2) == [3]
    steps = List([constant([[1, 2]]), constant([[3, 4]]), constant([[50, 50]])], 2)
    assert trained(SequencerBlock(Sum, [], [steps]), 1, 2) == [5]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_only_a_report_waits_for_the_device(backend, monkeypatch):
    lm, waits, synchronize = LanguageModel(), [], GpuContext.synchronize
    tracker = TrainLossTracker(lm.loss, 4, Log())
    lm.feed(0)
    monkeypatch.setattr(GpuContext, "synchronize", lambda self: (waits.append(step), synchronize(self)))
    for step in range(7):  # noqa: B007
        lm.step()
        tracker.notify()
    assert waits == [4]


def test_a_tracked_run_reports_the_losses_of_a_plain_one(backend):
    looped, plain, loop, seen = LanguageModel(), LanguageModel(), RunLoop(), Recorder()
    tracker = TrainLossTracker(looped.loss, 2, Log())
    tracker.add_observer(seen)
    tracker.add_observer(MaxIterCriterion(loop, 2))
    for observer in (Fproper(looped.model), Bproper(looped.model), tracker, looped.optimizer, looped.policy):
        loop.add_observer(observer)
    looped.feed(0)
    loop.start()
    losses = plain.train([0] * 5)
    assert_close(seen.values, [np.mean(losses[:3]), np.mean(losses[3:])])


def test_policies_and_criteria_react_at_the_step_of_the_report(backend):
    loop, rates = RunLoop(), []
    tracker = TrainLossTracker(Scripted(*({"loss": loss} for loss in (3, 3, 2, 4, 5, 1))), 1, Log())
    policy = ConditionalValuePolicy(8, lambda rate: rate / 2, "rate", Log())
    tracker.add_observer(policy)
    tracker.add_observer(EarlyStoppingCriterion(loop, 2))
    loop.add_observer(tracker)
    loop.add_observer(SimpleNamespace(notify=lambda: rates.append(policy.value)))
    loop.start()
    assert rates == [8, 8, 8, 4, 2]


def test_fault_19_batches_weigh_their_unmasked_rows(backend):
    easy, hard = [0, 0], [0, np.log(7)]  # For label 0 they cost log 2 and 3 log 2.
    model, loss = classifier(
        ([easy, easy, easy], [[0]] * 3, [[1]] * 3),
        ([hard, hard], [[0]] * 2, [[0]] * 2),
        ([hard, easy], [[0]] * 2, [[1], [0]]),
    )
    assert_close(validated(ValidLossTracker, model, loss, times=2), [1.5 * np.log(2)] * 2, bound="fp32")

    tracker, seen = TrainLossTracker(loss, 2, Log()), Recorder()
    tracker.add_observer(seen)
    model.set_testing_mode()
    for _ in range(3):
        model.fprop()
        tracker.notify()
    assert_close(seen.values, [1.5 * np.log(2)], bound="fp32")


def test_fault_19_accuracy_leaves_out_masked_rows(backend):
    model, loss = classifier(([[1, 0], [1, 0], [np.nan] * 2], [[0], [1], [-1]], [[1], [0], [0]]))
    assert validated(ValidAccuracyTracker, model, loss) == [1]


def test_fault_19_accuracy_reads_one_hot_and_soft_labels(backend):
    scores = [[0, 1, 2], [2, 1, 0], [0, 2, 1], [0, 2, 1]]
    labels = [[0, 0, 1], [0, 1, 0], [0.2, 0.5, 0.3], [0, 1, 0]]
    assert validated(ValidAccuracyTracker, *classifier((scores, labels, [[1]] * 4))) == [0.75]


@pytest.mark.parametrize("form", FORMS)
def test_fault_19_a_sequence_is_tracked_by_its_active_unmasked_tokens(backend, rng, form):
    batches = [
        (rng.standard_normal((T, B, 3)), rng.integers(3, size=(T, B, 1)), rng.choice([0, 0.5, 1], (T, B, 1)))
        for T, B in [(3, 5), (1, 2), (0, 5), (4, 4), (2, 5)]
    ]
    scores, labels, mask = (
        np.concatenate([each.reshape(-1, each.shape[-1]) for each in part])
        for part in zip(*batches, strict=True)
    )
    accuracy = np.average(scores.argmax(-1)[:, None] == labels, weights=mask)
    loss = np.average(cross_entropies(scores, labels), weights=mask)
    assert_close(validated(ValidAccuracyTracker, *tagger(form, 4, *batches), times=3), [accuracy] * 3)
    assert_close(validated(ValidLossTracker, *tagger(form, 4, *batches), times=3), [loss] * 3, bound="fp32")


def test_accuracy_downloads_three_columns_for_a_whole_sequence(backend, monkeypatch):
    model, loss = tagger("whole", 6, (np.zeros((6, 2, 50)), np.zeros((6, 2, 1)), np.ones((6, 2, 1))))
    shapes, to_host = [], Matrix.to_host
    monkeypatch.setattr(Matrix, "to_host", lambda x, *args: (shapes.append(x.shape), to_host(x, *args))[1])
    assert validated(ValidAccuracyTracker, model, loss) == [1]
    assert shapes == [(6, 2, 1)] * 3


@pytest.mark.parametrize("dtype", ["float", "int"])
def test_one_column_predicts_above_a_half(backend, dtype):
    probs, labels = constant([[0.9], [0.5], [0.2], [0.6]]), matrix([[1], [0], [0], [0]], dtype)
    block = SimpleNamespace(probs=probs, true_labels=labels, context=Context())
    assert validated(ValidAccuracyTracker, one_batch(), block) == [0.75]


def test_accuracy_may_be_added_to_a_model_that_is_already_replayed(backend):
    model, loss = classifier(*[([[1, 0]], [[0]], [[1]])] * 3, ([[0, 1]], [[1]], [[1]]))
    for _ in range(3):
        model.fprop()
    assert_close(loss_of(loss), np.log1p(np.exp(-1)), bound="fp32")
    assert validated(ValidAccuracyTracker, model, loss) == [1]


def test_reports_go_to_a_standard_logger(backend, caplog):
    model, loss = classifier(([[0, 0], [0, 0]], [[0], [1]], [[1], [1]]))
    logger = logging.getLogger("training")
    validator = validating(model, ValidLossTracker(loss, logger), period=3)
    accuracy = ValidAccuracyTracker(loss, logger)
    validator.add_fprop_observer(accuracy)
    validator.add_observer(accuracy)
    with caplog.at_level(logging.INFO):
        notify(validator, 6)
    assert caplog.messages == ["Iteration 3: valid loss: 0.6931", "Iteration 3: valid accuracy: 0.5000"]


@pytest.mark.parametrize(("kind", "name"), [(ValidLossTracker, "loss"), (ValidAccuracyTracker, "accuracy")])
def test_a_mean_of_nothing_is_not_passed_on(backend, kind, name):
    model, loss = classifier(([[1, 0]], [[0]], [[0]]))
    tracker, seen = kind(loss, Log()), Recorder()
    tracker.add_observer(seen)
    notify(validating(model, tracker), 2)
    assert seen.values == []
    assert tracker.logger.lines == [f"Iteration 1: valid {name}: no unmasked rows were seen"]


def test_a_validation_runs_in_order_and_its_callbacks_end_before_the_report(backend):
    dropout, context, events = DropoutBlock(0.5, constant([[4.0]])), Context(), []
    observer = SimpleNamespace(
        notify_about_fprop=lambda: context.add_callback(
            lambda x: events.append(x.item()), dropout.output.to_host(context)
        ),
        notify=lambda iteration: events.append((iteration, dropout.training_mode)),
    )
    notify(validating(Model([Data([], [[], []]), dropout]), observer, period=2), 5)
    assert events == [2, 2, (2, False), 2, 2, (4, False)]
    assert dropout.training_mode


@pytest.mark.parametrize("error", [KeyboardInterrupt, StopIteration])
def test_a_failed_validation_restores_training_and_leaves_no_trace_in_the_next(backend, error):
    dropout, errors, seen = DropoutBlock(0.5, constant([[4.0]])), [error], Recorder()

    def fail_once():
        if errors:
            raise errors.pop()

    tracker = ValidLossTracker(Scripted({"loss": 100}, {"loss": 2}), Log())
    tracker.add_observer(seen)
    validator = validating(Model([Data([], [[]]), dropout]), tracker)
    validator.add_fprop_observer(SimpleNamespace(notify_about_fprop=fail_once))
    with pytest.raises(error):
        notify(validator, 2)
    assert dropout.training_mode
    validator.notify()
    assert seen.values == [2]


@pytest.mark.parametrize("period", [0, -1, 2.5, np.nan, "2", None])
def test_a_period_is_a_whole_number_from_one(period):
    with pytest.raises(ValueError, match="TrainLossTracker: period must be a whole number from 1"):
        TrainLossTracker(Scripted(), period, Log())
    with pytest.raises(ValueError, match="Validator: period must be a whole number from 1"):
        Validator(one_batch(), period)


@pytest.mark.parametrize(("period", "means"), [(2.0, [2]), (np.int64(2), [2]), (np.inf, [])])
def test_a_period_may_be_any_kind_of_number(period, means):
    assert trained(Scripted({"loss": 1}, {"loss": 2}, {"loss": 3}), period, 3) == means


def test_mistakes_are_named_before_training_starts():
    dropout = SequencerBlock(DropoutBlock, [0.5], [[constant([[1]])]])
    with pytest.raises(TypeError, match=r"the loss block needs a method calculate_loss\(context\)"):
        ValidLossTracker(constant([[1]]), Log())
    with pytest.raises(TypeError, match=r"needs probs and true_labels.*DropoutBlock does not"):
        ValidAccuracyTracker(dropout, Log())
    with pytest.raises(TypeError, match=r"the logger needs a method info\(message\), which str lacks"):
        TrainLossTracker(Scripted(), 1, "train.log")
    with pytest.raises(TypeError, match=r"needs a method notify\(value\), which FixedValuePolicy lacks"):
        ValidLossTracker(Scripted(), None).add_observer(FixedValuePolicy(1))
    with pytest.raises(TypeError, match=r"needs a method notify_about_fprop\(\), which Recorder lacks"):
        Validator(one_batch(), 1).add_fprop_observer(Recorder())
    with pytest.raises(TypeError, match=r"the model needs a method fprop\(\), which list lacks"):
        Validator([dropout], 1)


def test_a_block_that_sets_no_loss_is_named():
    with pytest.raises(TypeError, match="must set its loss, which is None"):
        trained(Scripted({"loss": None}), 1, 1)
