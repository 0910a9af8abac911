"""Values and parameters of any shape, and running statistics."""

from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.context import Context
from tests.support.helpers import assert_close, assert_same


class CountingBlock(blocks.AddBlock):
    """Passes on x plus `seen`, which grows in place with each training pass, as running statistics do."""

    def __init__(self, x, *, seen):
        super().__init__(x, seen)
        self._seen, self._is_training = seen, True

    def set_testing_mode(self):
        self._is_training = False

    def fprop(self):
        if self._is_training:
            self._seen.add_scaled(Context.default(), 1.0, self._seen)
        super().fprop()


class Images(pq.Network):
    planes = pq.Option(4)
    image, label = pq.Array(2, 5, 4), pq.Label(2)
    filters, bias = pq.Parameter(planes, 2, 3, 3), pq.Parameter(planes)
    maps = pq.Apply(blocks.ConvolutionBlock, filters, bias, image, padding=1, stride=(2, 1))
    flat = pq.Flatten(pq.Dropout(maps, 0.1))
    scores = pq.Dense(flat, 2)
    loss = pq.SoftmaxCe(scores, label)


def data(rng, count):
    images = rng.standard_normal((count, 2, 5, 4))
    return {"image": images, "label": images[:, 0].sum((1, 2)) > 0}


def test_a_convolutional_network_learns_and_loads(backend, rng, tmp_path):
    network, train = Images(), data(rng, 64)
    network.fit(train, epochs=6, batch=24, lr=0.05, verbose=False)
    assert network.evaluate(train)["accuracy"] > 0.9
    network.save(tmp_path)
    assert Images.load(tmp_path).evaluate(train) == network.evaluate(train)


@pytest.mark.parametrize("count", [0, 3])
def test_predictions_keep_their_shapes(backend, rng, count):
    network, images = Images(planes=3), list(data(rng, count)["image"])
    maps = network.predict("maps", image=images)
    assert maps.shape == (count, 3, 3, 4)
    assert_same(network.predict("flat", image=images), maps.reshape(count, 36))
    assert_close(network.predict("image", image=images), np.reshape(images, (count, 2, 5, 4)))


def test_filters_start_by_their_fan_in_and_the_summary_has_the_shapes():
    network = Images(planes=50)
    assert 0.95 < np.abs(network.state_dict()["filters.W"]).max() * 18**0.5 <= 1
    assert network.parameters["bias.W"].shape == (50,)
    for shape in ("2 × 5 × 4", "50 × 2 × 3 × 3", "50 × 3 × 4"):
        assert shape in network.summary()


def test_the_steps_of_a_sequence_are_vectors(backend, rng):
    class Steps(pq.Network):
        steps = pq.Vectors(6)
        flat = pq.Flatten(steps)

    class Frames(Steps):
        frames = pq.Apply(blocks.ReshapeBlock, Steps.steps, (-1, 2, 3))

    steps = [rng.standard_normal((n, 6)) for n in (3, 1)]
    for found, given in zip(Steps().predict("flat", steps=steps), steps, strict=True):
        assert_close(found, given)
    with pytest.raises(ValueError, match="frames: each step of a sequence must be a vector"):
        Frames()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((3, 5, 4, 2)), r"shape \(2, 5, 4\), but example 0 has the shape \(5, 4, 2\)"),
        ([np.zeros((2, 5, 4)), np.zeros(40)], r"example 1 has the shape \(40,\)"),
        ([np.zeros((2, 5, 4)), "cat"], "example 1 is 'cat'"),
        ([np.zeros((2, 5, 4)), np.full((2, 5, 4), np.nan)], "finite numbers, but example 1 has nan"),
    ],
)
def test_wrong_arrays_are_named(images, message):
    with pytest.raises(ValueError, match=f"image takes .*{message}"):
        Images().predict(image=images)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scores": pq.Dense(Images.maps, 2)}, r"scores: .*maps has the shape \(4, 3, 4\); put a Flatten"),
        ({"image": pq.Array()}, "image: it needs a shape"),
        ({"filters": pq.Parameter(4, 0, 3, 3)}, "filters: each size must be a whole number"),
        ({"filters": pq.Parameter(4, 1, 3, 3)}, "maps: ConvolutionBlock: .* has 2 channels"),
    ],
)
def test_mistakes_name_their_field(fields, message):
    with pytest.raises(ValueError, match=message):
        type("Wrong", (Images,), fields)()


def test_running_statistics_reach_inference_the_best_weights_and_the_folder(backend, rng, tmp_path):
    class Counting(Images):
        seen = pq.Parameter(2, init=2.0**-20, frozen=True)
        counted = pq.Apply(CountingBlock, Images.scores, seen=seen)
        loss = pq.SoftmaxCe(counted, Images.label)

    network, train = Counting(), data(rng, 8)
    opposite = {"image": train["image"], "label": ~train["label"]}
    history = network.fit(train, opposite, epochs=9, batch=4, lr=0.05, patience=2, verbose=False)
    assert history.best_step < history.step
    expected = np.full(2, 2.0 ** (history.best_step - 20), np.float32)
    network.save(tmp_path)
    for each in (network, Counting.load(tmp_path)):
        scores, counted = (each.predict(field, image=train["image"]) for field in ("scores", "counted"))
        assert_same(counted, scores + expected)
        assert_same(each.parameters["seen.W"], expected)


class Normalised(Images):
    filters = bias = maps = None
    normal = pq.Apply(blocks.BatchNormBlock, None, None, Images.image, momentum=1.0)
    flat = pq.Flatten(normal)


def test_batch_normalisation_keeps_its_own_statistics_as_parameters(backend, rng, tmp_path):
    network, train = Normalised(), data(rng, 9)
    images = train["image"] = 3 * train["image"] + 10
    network.fit(train, batch=8, verbose=False)
    network.save(tmp_path)
    mean, variance = images.mean((0, 2, 3), keepdims=True), images.var((0, 2, 3), ddof=1, keepdims=True)
    for each, count in ((network, 1), (Normalised.load(tmp_path), 9)):
        assert_close(each.parameters["normal.running_mean"], mean.ravel())
        assert_close(
            each.predict("normal", image=images[:count]), (images[:count] - mean) / np.sqrt(variance + 1e-5)
        )


def test_the_best_weights_come_with_their_statistics(rng):
    network, train, means = Normalised(), data(rng, 8), []
    opposite = {"image": train["image"], "label": ~train["label"]}
    watcher = SimpleNamespace(notify=lambda: means.append(network.state_dict()["normal.running_mean"]))
    history = network.fit(
        train, opposite, epochs=9, batch=4, lr=0.05, patience=2, observers=[watcher], verbose=False
    )
    assert_same(network.parameters["normal.running_mean"], means[history.best_step - 1])
    assert (means[history.best_step - 1] != means[-1]).any()


class Wrapped(blocks.CompositeBlock):
    def __init__(self, x):
        self.output = blocks.BatchNormBlock(None, None, x).output


def test_batch_normalisation_is_refused_where_it_would_go_wrong():
    with pytest.raises(ValueError, match=r"normal: a BatchNormBlock within .* pass it frozen Parameters"):
        type("Wrong", (Normalised,), {"normal": pq.Apply(Wrapped, Images.image)})()

    class Steps(pq.Network):
        steps = pq.Vectors(2)
        normal = pq.Apply(blocks.BatchNormBlock, None, None, steps)

    with pytest.raises(ValueError, match="normal: BatchNormBlock would count a sequence's padding"):
        Steps()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("count", "batch", "sizes"),
    [(17, 16, [17]), (7, 2, [2, 2, 3]), (8, 3, [2, 3, 3]), (2, 1, [1, 1]), (1, 4, [1])],
)
def test_fit_folds_a_single_leftover_into_another_batch(shuffle, count, batch, sizes):
    seen = []

    class Watching(blocks.AddBlock):
        def fprop(self):
            super().fprop()
            seen.append(self.output.to_host().ravel().tolist())

    class Line(pq.Network):
        x = pq.Vector(1)
        loss = pq.SquaredError(pq.Dense(pq.Apply(Watching, x), 1), x)

    Line().fit({"x": range(count)}, batch=batch, shuffle=shuffle, verbose=False)
    assert sorted(map(len, seen)) == sizes
    assert sorted(x for each in seen for x in each) == list(range(count))


def assert_exported(network, path, images):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    network.export_onnx(path, "result")
    onnx.checker.check_model(str(path), full_check=True)
    (result,) = onnxruntime.InferenceSession(path).run(None, {"image": images.astype(np.float32)})
    assert_close(result, network.predict("result", image=images))


def test_arrays_and_flattening_are_exported(rng, tmp_path):
    class Linear(pq.Network):
        image = pq.Array(2, 5, 4)
        result = pq.Dense(pq.Flatten(image), 2)

    assert_exported(Linear(), tmp_path / "linear.onnx", data(rng, 3)["image"])


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 9), (3, 2, 4), {"stride": 2}),
        ((9, 2), (3, 2, 2), {"dilation": 3, "channels_last": True}),
        ((2, 7, 6), (3, 2, 3, 2), {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}),
        ((4, 5, 6, 2), (3, 2, 1, 2, 3), {"padding": 1, "channels_last": True}),
    ],
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_convolutions_are_exported(rng, tmp_path, shape, filters, options, has_bias):
    class Filtered(pq.Network):
        image, W = pq.Array(*shape), pq.Parameter(*filters)
        result = pq.Apply(blocks.ConvolutionBlock, W, pq.Parameter(3) if has_bias else None, image, **options)

    assert_exported(Filtered(), tmp_path / "filtered.onnx", rng.standard_normal((3, *shape)))


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((2, 5, 4), 2, {}),
        ((2, 5, 8), (2, 3), {"stride": (2, 4), "padding": 1}),
        ((7, 2), 3, {"stride": 1, "channels_last": True}),
        ((5, 4, 7, 2), 2, {"stride": 3, "channels_last": True}),
    ],
)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_max_pooling_is_exported(rng, tmp_path, shape, size, options, ceil_mode):
    class Pooled(pq.Network):
        image = pq.Array(*shape)
        result = pq.Apply(blocks.MaxPoolingBlock, image, size, ceil_mode=ceil_mode, **options)

    assert_exported(Pooled(), tmp_path / "pooled.onnx", -rng.random((3, *shape)))  # below any padding of 0


@pytest.mark.parametrize("is_given_all", [False, True])
def test_batch_normalisation_is_exported_with_its_running_statistics(rng, tmp_path, is_given_all):
    vectors = [pq.Parameter(1, 4), pq.Parameter(4)] if is_given_all else [None, None]
    options = {"running_var": pq.Parameter(4, init=2.0, frozen=True), "eps": 0.1} if is_given_all else {}

    class Normalised(Images):
        result = pq.Apply(blocks.BatchNormBlock, *vectors, Images.maps, **options)
        flat = pq.Flatten(result)

    network, train = Normalised(), data(rng, 16)
    network.fit(train, epochs=3, verbose=False)
    assert_exported(network, tmp_path / "normalised.onnx", train["image"])


def test_windows_that_take_the_batch_for_channels_are_not_exported(tmp_path):
    pytest.importorskip("onnx")

    class Unbatched(pq.Network):
        image = pq.Array(4, 6)
        pooled = pq.Apply(blocks.MaxPoolingBlock, image, (2, 2))

    with pytest.raises(ValueError, match=r"pooled: a window in 2 dimensions over examples of shape \(4, 6\)"):
        Unbatched().export_onnx(tmp_path / "unbatched.onnx")
