"""Each example, run small on data whose right answers are known."""

import gzip
import logging
import math
import re

import numpy as np
import pytest

from examples import (
    attention,
    autoencoder,
    bidirectional,
    convnet,
    mnist,
    own_block,
    own_cell,
    peephole,
    raw_cuda,
    second_order,
    streaming,
)


@pytest.fixture
def run(backend, caplog):
    """Runs an example's command line, and returns what it logged."""

    def run(example, *arguments):
        with caplog.at_level(logging.INFO):
            example.main([*map(str, arguments), "--device", backend])
        return "\n".join(caplog.messages)

    return run


def reported(quantity, log):
    return [float(value) for value in re.findall(rf"{quantity}: (\S+)", log)]


def write_lines(path, lines):
    path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    return path


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes() + array.astype("u1").tobytes()
    )


def test_the_perceptron_learns_the_first_images_and_is_scored_on_the_last_fifth(run, rng, tmp_path):
    digits = rng.integers(10, size=500)
    images = rng.integers(50, size=(500, 10, 6))
    images[np.arange(500), digits] = 255
    digits[-25:] = (digits[-25:] + 1) % 10  # So that a model that is right scores 75%.
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(digits))
    accuracies = reported("valid accuracy", run(mnist, tmp_path, "--epochs", 5))
    assert len(accuracies) == 5
    assert accuracies[-1] == 0.75


def test_the_word_model_reads_both_sides_of_a_word_but_not_the_word(run, rng, tmp_path):
    # In "a3 b3 c1", a follows only from its right, b only from its left, and the optional c from nothing.
    def sentences(count):
        for pair, last in rng.integers(4, size=(count, 2)):
            yield [f"a{pair}", f"b{pair}", f"c{last}"][: rng.integers(2, 4)]

    held_out = list(sentences(100))
    files = write_lines(tmp_path / "train", sentences(640)), write_lines(tmp_path / "valid", held_out)
    losses = reported("valid loss", run(bidirectional, *files, "--epochs", 3))
    unguessable = sum(len(each) == 3 for each in held_out) / sum(map(len, held_out))
    assert losses[-1] == pytest.approx(unguessable * math.log(4), abs=0.05)


def test_the_autoencoder_spells_unseen_words_unaided(run, rng, tmp_path):
    words = ["".join(rng.choice(list("abcde"), rng.integers(1, 4))) for _ in range(1000)]
    log = run(autoencoder, write_lines(tmp_path / "text", [words]), "--steps", 200)
    (accuracy,) = reported("valid accuracy", log)
    assert accuracy > 0.85
    assert len(re.findall(r"^(\w+) -> \1$", log, re.MULTILINE)) >= 5


def test_attention_finds_the_word_that_decides(run, rng, tmp_path):
    def lines(count):
        for label in rng.integers(2, size=count):
            filler = [f"w{i}" for i in rng.integers(20, size=rng.integers(1, 8))]
            yield [label, *rng.permutation([*filler, ["bad", "good"][label]])]

    files = write_lines(tmp_path / "train", lines(960)), write_lines(tmp_path / "valid", lines(64))
    log = run(attention, *files, "--epochs", 4)
    assert reported("valid accuracy", log)[-1] == 1
    assert set(re.findall(r"\[(\w+)\]", log)) == {"bad", "good"}


def test_the_composed_cell_learns_to_recall(backend):
    losses = own_cell.train(steps=100)
    assert losses[0] > 2
    assert losses[-1] < 0.2


def test_the_hand_written_block_passes_its_check_and_learns(backend):
    own_block.check()
    losses = own_block.train(steps=100)
    assert losses[-1] < 0.02 * losses[0]


def test_the_hand_written_blocks_check_notices_a_wrong_gradient(backend, monkeypatch):
    bprop = own_block.SwishBlock.bprop
    monkeypatch.setattr(own_block.SwishBlock, "bprop", lambda self: (bprop(self), bprop(self)))
    with pytest.raises(AssertionError, match="finite differences"):
        own_block.check()


@pytest.mark.gpu
def test_the_raw_calls_multiply_row_major_arrays(rng, capsys):
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(5, 7), (7, 3)])
    np.testing.assert_array_equal(raw_cuda.multiply(a, b)[0], a @ b)
    raw_cuda.main()
    assert float(re.search(r"within (\S+)", capsys.readouterr().out)[1]) < 1e-3


def test_the_penalised_critic_measures_a_shift(backend):
    assert second_order.distance([3, 4], steps=300) == pytest.approx(5, rel=0.1)


def test_hessian_vector_products_find_the_largest_eigenvalue(backend, rng):
    # At W = 0 tanh has slope 1 and no curvature, so the Hessian is that of least squares.
    x, y = rng.standard_normal((20, 3)) * [1, 2, 3], rng.standard_normal((20, 2))
    assert second_order.sharpness(x, y) == pytest.approx(np.linalg.eigvalsh(2 * x.T @ x / 20)[-1], rel=1e-4)


def test_the_convolutional_network_is_scored_on_the_last_fifth(backend, rng, tmp_path, capsys):
    digits = rng.integers(2, size=40)
    images = rng.integers(50, size=(40, 28, 28))
    images[np.arange(40), 5 + 16 * digits] = 255
    digits[-2:] ^= 1  # So that a model that is right scores 75%.
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(images))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(digits))
    convnet.main([str(tmp_path), "--epochs", "30", "--device", backend])
    assert reported("held-out accuracy", capsys.readouterr().out) == [0.75]


def test_the_peephole_cell_learns_to_count(backend):
    _, loss = peephole.train(epochs=15)
    assert loss < 0.003


def test_the_exported_detector_follows_the_pitch_frame_by_frame(backend):
    pytest.importorskip("onnxruntime")
    assert streaming.main() > 0.9


def test_the_pytorch_script_learns_to_echo(backend):
    pytest.importorskip("torch")
    from examples import in_pytorch

    assert in_pytorch.main() < 0.1
