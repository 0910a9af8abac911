import math

import numpy as np
import pytest

import pyquagga
from pyquagga._replay import Replayer
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from tests.support.helpers import FLOATS, assert_close, assert_same, host, matrix


def dropped(values, seed=5, dtype="float", key=np.s_[:], draws=2):
    generator, m, results = Matrix.get_random_generator(seed), matrix(values, dtype)[key], []
    for _ in range(draws):
        out = Matrix.empty_like(m)
        m.dropout(Context(), generator, 0.25, out)
        results.append(host(out))
    return np.array(results)


def test_dropout_zeroes_without_rescaling(backend):
    first, second = dropped(np.full((100, 201), 3))
    assert set(first.ravel()) == {0, 3}
    assert abs((first == 0).mean() - 0.25) < 0.015
    assert abs(((first == 0) & (second == 0)).mean() - 0.25**2) < 0.008


def test_dropout_selects_nan_away(backend):
    assert_same(np.isnan(dropped(np.full((9, 9), np.nan))), dropped(np.ones((9, 9))) == 1)


def test_the_mask_depends_on_position_and_not_on_strides_or_dtype(backend):
    assert_same(dropped(np.ones((9, 14)), dtype="float64", key=np.s_[2:, ::2]), dropped(np.ones((7, 7))))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 3), (33, 65), (3, 4, 5, 6)])
def test_both_backends_draw_the_same_masks(dtype, shape):
    on_cpu = dropped(np.ones(shape), dtype=dtype)
    pyquagga.processor_type = "gpu"
    assert_same(dropped(np.ones(shape), dtype=dtype), on_cpu)


def drawn(shape, distribution="normal", dtype="float", key=np.s_[:], draws=2):
    generator, m, results = Matrix.get_random_generator(5), matrix(np.full(shape, np.nan), dtype)[key], []
    for _ in range(draws):
        m._draw(Context(), generator, distribution)
        results.append(host(m))
    return np.array(results)


def assert_distributed(sample, cdf):
    """By Kolmogorov and Smirnov's test, at the 0.1% level."""
    shares = np.array([cdf(x) for x in np.sort(sample, None)])
    assert abs(shares - (np.arange(sample.size) + 0.5) / sample.size).max() < 1.95 / math.sqrt(sample.size)


def normal_cdf(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_noise_is_normal_and_independent(backend, dtype):
    generator, x = Matrix.get_random_generator(5), matrix(np.full((150, 201), 10), dtype)
    assigned, added = Matrix.empty_like(x), Matrix.empty_like(x)
    assigned.assign_gaussian_noise(Context(), generator, -1, 2)
    x.add_gaussian_noise(Context(), generator, 3, 0.5, added)
    first, second = (host(assigned).astype(float) + 1) / 2, (host(added).astype(float) - 13) / 0.5
    error = 4 / math.sqrt(first.size)
    for z in (first, second):
        assert_distributed(z, normal_cdf)
        assert abs(z.mean()) < error
        assert abs((z**2).mean() - 1) < error * math.sqrt(2)
        assert abs((z**4).mean() - 3) < error * math.sqrt(96)
    for other in (second, np.roll(first, 1), np.roll(first, 1, 0)):
        assert abs((first * other).mean()) < error


def test_uniform_numbers_fill_the_unit_interval(backend):
    sample = drawn((100, 101), "uniform")
    assert 0 <= sample.min() <= sample.max() < 1
    assert_distributed(sample, float)


def test_noise_depends_on_position_and_not_on_strides(backend):
    assert_same(drawn((9, 14), key=np.s_[2:, ::2]), drawn((7, 7)))


def test_a_replay_draws_afresh(backend):
    generator, m = Matrix.get_random_generator(5), Matrix.empty(3, 5)
    replayer = Replayer(lambda: m.assign_gaussian_noise(Context.default(), generator, 0, 1))
    for expected in drawn((3, 5), draws=4):
        replayer()
        assert_same(m, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 3), (33, 65), (3, 4, 5, 6)])
def test_both_backends_draw_the_same_numbers(dtype, shape):
    uniform, normal = drawn(shape, "uniform", dtype), drawn(shape, "normal", dtype)
    pyquagga.processor_type = "gpu"
    assert_same(drawn(shape, "uniform", dtype), uniform)
    assert_close(drawn(shape, "normal", dtype), normal)


@pytest.mark.parametrize("device_id", [0, 1])
def test_a_generator_serves_any_device(device_id):
    generator, m = Matrix.get_random_generator(5), matrix(np.ones((3, 5)), device_id=device_id)
    m.dropout(Context(device_id), generator, 0.25, m)
    assert_same(m, dropped(np.ones((3, 5)))[0])
    m.assign_gaussian_noise(Context(device_id), generator, 0, 1)
    assert_same(m, drawn((3, 5))[1])


def test_impossible_distributions_are_refused(backend):
    generator, m = Matrix.get_random_generator(5), matrix([[1]])
    for probability in (-0.1, 1.1, np.nan):
        with pytest.raises(ValueError, match="lies between 0 and 1"):
            m.dropout(Context(), generator, probability, m)
    for mean, std in [(0, -1), (np.nan, 1), (0, np.inf)]:
        with pytest.raises(ValueError, match="a finite mean and a std of 0 or more"):
            m.add_gaussian_noise(Context(), generator, mean, std, m)
    assert_same(m, [[1]])


def sampled(scores, temperature=1.0, top_k=0, dtype="float", key=np.s_[:], seed=5, **options):
    rows = matrix(scores, dtype)[key]
    out = matrix(np.full((*rows.shape[:-1], 1), -1), "int")
    out._sample_rows(Context(), rows, Matrix.get_random_generator(seed), temperature, top_k, **options)
    return host(out)[..., 0]


def spread(scores, width, rows):
    """`rows` copies of a row of -inf that has `scores` at even distances, and their columns."""
    columns = np.linspace(0, width - 1, len(scores)).astype(int)
    row = np.full(width, -np.inf)
    row[columns] = scores
    return np.tile(row, (rows, 1)), columns


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("temperature", "top_k", "weights"),
    [
        (1.0, 0, [2, 1, 4, 0, 3]),
        (0.5, 0, [4, 1, 16, 0, 9]),
        (1.0, 2, [0, 0, 4, 0, 3]),
        (1.0, 2**70, [2, 1, 4, 0, 3]),
        (1e300, 3, [1, 0, 1, 0, 1]),
        (1e300, 0, [1, 1, 1, 0, 1]),
    ],
)
def test_classes_are_drawn_with_their_probabilities(backend, dtype, temperature, top_k, weights):
    count, exact = 4000, np.divide(weights, sum(weights))
    scores = np.log([2, 1, 4, 1, 3]) - [1, 1, 1, np.inf, 1]
    shares = np.bincount(sampled(np.tile(scores, (count, 1)), temperature, top_k, dtype), minlength=5) / count
    assert (abs(shares - exact) <= 4 * np.sqrt(exact * (1 - exact) / count)).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("temperature", [0, 5e-324, 1e-44, 1e-6])
def test_a_low_temperature_takes_the_highest_score(backend, dtype, temperature):
    assert_same(sampled([[1, 2, 3], [-3e38, 3e38, 0], [-1, -2, -3]], temperature, 0, dtype), [2, 1, 0])


@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize(
    ("scores", "temperature", "top_k", "possible"),
    [
        ([1, 2, 2, 2, 0], 0, 0, [1]),
        ([1, 1, 2, 1, 1], 9, 3, [0, 1, 2]),
        ([-1, -0.0, 0.0, -0.0, -1], 9, 1, [1]),
        ([np.nan, 1, -np.inf, 1, np.nan], 9, 4, [1, 3]),
        ([1, np.inf, 1, np.inf, 1], 1e300, 0, [1, 3]),
        ([np.nan, np.nan, -np.inf, np.nan, np.nan], 1, 2, [0]),
    ],
)
def test_ties_and_scores_that_are_not_finite(kernels, width, scores, temperature, top_k, possible):
    rows, columns = spread(scores, width, 24)
    assert set(sampled(rows, temperature, top_k)) == set(columns[possible])


@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize(
    ("weights", "temperature", "top_k", "top_p", "possible"),
    [
        ([2, 1, 4, 0, 3], 1, 0, 0.65, [2, 4]),
        ([2, 1, 4, 0, 3], 1, 0, 0.75, [0, 2, 4]),
        ([2, 1, 4, 0, 3], 1, 0, 1e-9, [2]),
        ([2, 1, 4, 0, 3], 0.5, 0, 0.5, [2]),
        ([2, 1, 4, 0, 3], 1, 3, 0.75, [2, 4]),
        ([1, 1, 1, 1, 1], 1, 0, 0.5, [0, 1, 2]),
    ],
)
def test_top_p_keeps_the_fewest_that_have_that_much(
    kernels, width, weights, temperature, top_k, top_p, possible
):
    with np.errstate(divide="ignore"):
        rows, columns = spread(np.log(weights), width, 24)
    assert set(sampled(rows, temperature, top_k, top_p=top_p)) == set(columns[possible])


def test_a_numbered_row_draws_what_the_row_of_that_number_would(kernels, rng):
    scores, numbers = rng.normal(size=(30, 40)), rng.permutation(30)[:12]
    assert_same(sampled(scores[numbers], row_numbers=matrix(numbers, "int64")), sampled(scores)[numbers])


def test_classes_depend_on_seed_and_position_and_not_on_strides(backend):
    scores = np.random.default_rng(0).normal(size=(3, 9, 14))
    key = np.s_[:, 2:, ::2]
    assert_same(sampled(scores, key=key), sampled(scores[key]))
    assert (sampled(scores, seed=6) != sampled(scores)).any()
    assert sampled(np.zeros((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("shape", "temperature", "top_k", "message"),
    [((3, 4), 1, 0, "shape"), ((2, 0), 1, 0, "shape"), ((2, 4), np.nan, 0, "0 or"), ((2, 4), 1, -1, "0 or")],
)
def test_sampling_refuses_what_does_not_fit(backend, shape, temperature, top_k, message):
    out, generator = Matrix.empty(2, 1, "int"), Matrix.get_random_generator(0)
    with pytest.raises(ValueError, match=message):
        out._sample_rows(Context(), Matrix.empty(*shape), generator, temperature, top_k)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("top_k", [0, 1, 40])
@pytest.mark.parametrize("shape", [(1, 1), (2, 17, 65), (5, 257), (3, 50_000)])
def test_both_backends_draw_the_same_classes(dtype, top_k, shape):
    scores = np.random.default_rng(0).normal(size=shape).round(1)
    on_cpu = sampled(scores, 0.8, top_k, dtype)
    pyquagga.processor_type = "gpu"
    assert_same(sampled(scores, 0.8, top_k, dtype), on_cpu)
