"""What is particular to the CRF. test_every_block.py has its resizing, replay and shared gradients."""

import tracemalloc

import numpy as np
import pytest

from pyquagga.blocks import CrfBlock, CrfDecodingBlock
from pyquagga.connector import Connector
from pyquagga.testing import check_backward
from pyquagga.utils import List
from tests.blocks import crf_cases as cases
from tests.support.block_cases import launches
from tests.support.helpers import (
    FLOATS,
    MASKS,
    Rig,
    assert_close,
    assert_same,
    constant,
    host,
    loss_of,
    variable,
)

both_blocks = pytest.mark.parametrize("case", [cases.loss, cases.decoding])
every_dtype = pytest.mark.parametrize("dtype", FLOATS)


def run(x, A, labels, mask=None, dtype="float"):
    """Both blocks' results, named as in `crf_cases.expected`."""
    x, A, mask = variable(x, dtype), variable(A, dtype), None if mask is None else constant(mask)
    loss, decoder = CrfBlock(x, A, constant(labels, "int"), mask), CrfDecodingBlock(x, A, mask)
    loss.fprop()
    decoder.fprop()
    loss.bprop()
    results = {"loss": loss_of(loss), "count": loss.count, "dx": x.backward_matrix, "dA": A.backward_matrix}
    return {n: host(each) for n, each in (results | {"probs": decoder.probs, "path": decoder.output}).items()}


def check(x, A, labels, mask=None, dtype="float", solve=cases.by_recursion):
    actual, expected = run(x, A, labels, mask, dtype), cases.expected(x, A, labels, mask, solve)
    for name in ("loss", "dx", "dA", "probs"):
        assert_close(actual[name], expected[name], name, "fp32" if dtype == "float" else dtype)
    for name in ("count", "path"):
        assert_same(actual[name], expected[name], name)
    return actual


def problem(rng, T, B, K, grain=1 / 64):
    """Scores, transitions and labels. Sums of multiples of `grain` are exact, so that ties are real."""
    x, A = (np.round(rng.standard_normal(shape) / grain) * grain for shape in [(T, B, K), (K + 1, K + 1)])
    return x, A, rng.integers(K, size=(T, B, 1))


def spoil_masked_steps(arrays):
    masked = cases.mask_of(arrays) == 0
    arrays["x"][masked[..., 0]] = np.nan
    if "y" in arrays:
        arrays["y"][masked] = -7


@both_blocks
@every_dtype
@pytest.mark.parametrize(("T", "K"), [(1, 4), (2, 2), (5, 3)])
@pytest.mark.parametrize("mask", [None, "binary"])
def test_against_every_path(backend, case, dtype, T, K, mask):
    case(Rig("step", dtype, T), K, mask, solve=cases.by_enumeration).check()


@every_dtype
def test_every_pattern_of_masked_steps(backend, rng, dtype):
    x, A, labels = problem(rng, 4, 16, 3)
    mask = (np.arange(16) >> np.arange(4)[:, None] & 1)[..., None]
    x[mask[..., 0] == 0], labels[mask == 0] = np.nan, 99
    actual = check(x, A, labels, mask, dtype, cases.by_enumeration)
    assert not actual["dx"][mask[..., 0] == 0].any()
    assert not actual["probs"][mask[..., 0] == 0].any()


@both_blocks
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    ("form", "dtype"), [("list", "float"), ("list", "bool"), ("matrix", "float64"), ("matrix", "int")]
)
def test_forms_of_mask(backend, case, mask, form, dtype):
    rig = case(Rig(), mask=mask, mask_form=form, mask_dtype=dtype)
    rig.poison()
    rig.check(spoil_masked_steps)
    rig.check(spoil_masked_steps, shared=True, T=3, B=2)


@both_blocks
@every_dtype
@pytest.mark.parametrize("K", [13, 15, 16, 31, 32, 50, 63, 64, 128, 300])
def test_tag_counts_on_both_sides_of_each_kernel_variant(backend, case, dtype, K):
    rig = case(Rig("step", dtype), K, "binary")
    rig.poison()
    rig.check(spoil_masked_steps)


@pytest.mark.parametrize("trainable", ["x", "A"])
def test_many_tags_with_one_gradient(backend, trainable):
    assert f"d{trainable}" in cases.loss(Rig(trainable={trainable}), 70, label_dtype="int64").check()


@pytest.mark.parametrize("T", [31, 32, 33, 65])
def test_lengths_around_the_kernels_fetch(backend, rng, T):
    check(*problem(rng, T, 3, 4), MASKS["binary"](rng, (T, 3, 1)))


def test_more_rows_than_a_gpu_runs_at_once(backend, rng):
    check(*problem(rng, 2, 5000, 2))


def test_a_single_tag_is_certain(backend, rng):
    actual = run(*problem(rng, 5, 2, 1))
    assert_same(actual["probs"], np.ones((5, 2, 1)))
    assert not any(actual[name].any() for name in ("loss", "dx", "dA", "path"))


def test_thousands_of_steps_keep_single_precision(backend, rng):
    x, A, labels = problem(rng, 4000, 1, 6)
    check(3 * x + 5, A, labels)


def test_a_small_loss_survives_a_long_sequence(backend, rng):
    x, A, labels = problem(rng, 2000, 1, 4)
    check(x + 6 * (labels == range(4)), A, labels)


def test_scores_too_far_apart_for_probabilities(backend):
    """The tag that is e^-1000 times as likely at first is the only one that can go on."""
    x, A = np.array([[[1000.0, 0]], [[0, 1]]]), np.array([[-3000.0, -3000, 0], [0, 0, 0], [0, 0, 0]])
    check(x, A, np.array([[[1]], [[0]]]), solve=cases.by_enumeration)


@every_dtype
@pytest.mark.parametrize("K", [4, 70])
def test_minus_infinity_forbids_tags_and_moves(backend, rng, dtype, K):
    x, A, labels = problem(rng, 5, 2, K)
    counts = cases.expected(np.zeros_like(x), np.zeros_like(A), labels)  # negative where the labels go
    x[(counts["dx"] > 0) & (rng.random(x.shape) < 0.4)] = -np.inf
    A[(counts["dA"] > 0) & (rng.random(A.shape) < 0.6)] = -np.inf
    actual = check(x, A, labels, dtype=dtype)
    assert not actual["probs"][np.isinf(x)].any()
    assert not actual["dA"][np.isinf(A)].any()


def test_a_tag_that_cannot_be_reached_or_left(backend, rng):
    x, A, labels = problem(rng, 4, 2, 4)
    A[:, 2] = A[3] = -np.inf
    check(x, A, labels % 2, solve=cases.by_enumeration)


def test_forbidden_labels_give_an_infinite_loss_and_a_finite_gradient(backend, rng):
    x, A, labels = problem(rng, 3, 2, 3)
    A[labels[0, 0, 0], labels[1, 0, 0]] = -np.inf
    actual, expected = run(x, A, labels), cases.expected(x, A, labels)
    assert actual["loss"] == np.inf
    assert_close(actual["dx"], expected["dx"])
    assert_close(actual["dA"], expected["dA"])


def test_a_row_that_allows_no_path(backend, rng):
    x, A, labels = problem(rng, 3, 2, 3)
    x[1, 0] = -np.inf
    actual = run(x, A, labels)
    assert actual["loss"] == np.inf
    assert np.isfinite(actual["dA"]).all()
    assert_close(actual["dx"][:, 0], (labels[:, 0] == range(3)) / -6)
    assert not actual["probs"][:, 0].any()
    assert_close(actual["probs"][:, 1:], cases.expected(x[:, 1:], A)["probs"])


@pytest.mark.parametrize("K", [3, 70])
def test_nan_shows_in_the_loss_and_stays_in_its_row(backend, rng, K):
    x, A, labels = problem(rng, 3, 2, K)
    x[1, 0, 1] = np.nan
    actual, expected = run(x, A, labels), cases.expected(np.where(np.isnan(x), -np.inf, x), A)
    assert np.isnan(actual["loss"])
    assert np.isnan(actual["probs"][:, 0]).all()
    assert_close(actual["probs"][:, 1], expected["probs"][:, 1])
    assert_same(actual["path"], expected["path"])


def test_the_corner_of_the_transitions_is_ignored(backend, rng):
    x, A, labels = problem(rng, 3, 2, 3)
    A[3, 3] = np.nan
    assert check(x, A, labels, np.tile([[1], [0]], (3, 1, 1)))["dA"][3, 3] == 0


@pytest.mark.parametrize(
    ("K", "solve"), [(3, cases.by_enumeration), *((K, cases.by_recursion) for K in (20, 70))]
)
def test_ties_go_to_the_lowest_tag(backend, rng, K, solve):
    x, A, labels = problem(rng, 5, 8, K, grain=2)
    check(x, A, labels, solve=solve)
    assert not run(0 * x, 0 * A, labels)["path"].any()


def test_finite_differences(backend, rng):
    inputs = [*problem(rng, 4, 2, 3), np.array([[1, 0, 1, 1], [0, 1, 1, 0]])]
    check_backward(CrfBlock, inputs, None, eps=1e-5, atol=1e-9, rtol=1e-7)


@both_blocks
@pytest.mark.parametrize("K", [13, 70])
def test_eager_and_replayed_passes_give_the_same_bits(backend, case, K):
    rig = case(Rig(T=6, B=9), K, "binary")
    first = rig.check(seed=3)
    for _ in range(3):
        for name, array in rig.check(seed=3).items():
            assert_same(array, first[name], name)


def test_a_pass_is_one_primitive_whatever_the_length(backend):
    rig = cases.loss(Rig(T=20), mask="binary")
    rig.check()
    assert launches(rig.block.fprop) == {"crf_forward": 1, "reduce_sum": 1}
    assert launches(rig.block.bprop) == {"crf_backward": 1}


@pytest.mark.parametrize(("form", "kind"), [("step", Connector), ("whole", List)])
def test_decoding_answers_in_the_form_of_its_scores_and_without_gradients(backend, form, kind):
    rig = cases.decoding(Rig(form))
    assert rig.check()["path"].dtype == np.int32
    assert isinstance(rig.block.output, kind)
    assert isinstance(rig.block.probs, kind)
    assert not rig.consumed()


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_named_and_the_next_call_works(backend, rng, label):
    x, A, labels = problem(rng, 2, 1, 3)
    with pytest.raises(IndexError, match=rf"index {label} is outside the range 0\.\.2"):
        run(x, A, [[[0]], [[label]]])
    check(x, A, labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": ((2, 3), "float")}, r"scores must be a List, or have shape \(T, B, D\)"),
        ({"scores": ((4, 2, 0), "float")}, "scores must have a column for each tag"),
        ({"scores": ((4, 2, 3), "int")}, "scores must have dtype"),
        ({"transitions": ((3, 3), "float")}, r"transitions, with the start and the end, must .* \(4, 4\)"),
        ({"transitions": ((4, 4), "float64")}, "transitions must have dtype 'float'"),
        ({"mask": ((3, 4), "float")}, r"mask must have shape \(2, 4\)"),
        ({"true_labels": ((3, 2, 1), "int")}, r"true_labels must have shape \(4, 2, 1\)"),
        ({"true_labels": ((4, 2, 1), "float")}, "true_labels must have dtype"),
    ],
)
def test_mistakes_are_named(backend, arguments, message):
    forms = {"scores": ((4, 2, 3), "float"), "transitions": ((4, 4), "float")} | arguments
    inputs = {name: constant(np.zeros(shape), dtype) for name, (shape, dtype) in forms.items()}
    with pytest.raises(ValueError, match=f"CrfBlock: {message}"):
        CrfBlock(**{"true_labels": constant(np.zeros((4, 2, 1)), "int")} | inputs)
    if "true_labels" not in inputs:
        with pytest.raises(ValueError, match=f"CrfDecodingBlock: {message}"):
            CrfDecodingBlock(**inputs)


def test_labels_that_fall_behind_the_scores_are_refused(backend):
    labels = List([constant([[0]], "int") for _ in range(3)])
    block = CrfBlock(variable(np.zeros((3, 1, 2))), variable(np.zeros((3, 3))), labels)
    labels.length = 2
    with pytest.raises(ValueError, match=r"true_labels must have shape \(3, 1, 1\)"):
        block.fprop()


@pytest.mark.parametrize("K", [4, 70])
@pytest.mark.parametrize("at_once", [0, 3])
def test_rows_that_take_turns_give_the_same_results(backend, rng, monkeypatch, K, at_once):
    monkeypatch.setattr("pyquagga.backends.cpu.crf._MAX_TERMS", at_once * (K + 1) ** 2)
    monkeypatch.setattr("pyquagga.backends.gpu.crf._MAX_ROW_GRADIENTS", at_once * (K + 1) ** 2)
    check(*problem(rng, 5, 7, K), mask=(rng.random((5, 7, 1)) < 0.7).astype(float))


def test_many_tags_need_no_host_memory_for_each_move_of_each_row(rng, monkeypatch):
    monkeypatch.setattr("pyquagga.processor_type", "cpu")
    B, K = 40, 1000
    arrays = problem(rng, 1, B, K)
    tracemalloc.start()
    try:
        run(*arrays)
        assert tracemalloc.get_traced_memory()[1] < 4 * B * K * K / 2
    finally:
        tracemalloc.stop()
