"""Attention, Conv1d, Columns, NestedTokens and TeacherForcing, beside PyTorch on each example alone."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from tests.network.two_length_cases import (
    K,
    Speller,
    Translator,
    assert_trains_as,
    in_float64,
    spelled,
    twins_of,
)
from tests.support.helpers import assert_close, assert_same

torch = pytest.importorskip("torch")
F = torch.nn.functional


def vectors(rng, width, *lengths):
    return [rng.standard_normal((n, width)) for n in lengths]


def mean_square(outputs, targets):
    return F.mse_loss(torch.cat(outputs), torch.tensor(np.concatenate(targets)))


def attend(w, query, memory, heads, causal):
    query, memory = torch.as_tensor(query)[:, None], torch.as_tensor(memory)[:, None]
    if not (len(query) and len(memory)):
        return w["output.b"].expand(len(query), -1), torch.zeros(len(query), len(memory))
    biases = torch.cat([w["query.b"][0], torch.zeros(query.shape[-1]), w["values.b"][0]])
    output, weights = F.multi_head_attention_forward(
        *(query, memory, memory, query.shape[-1], heads, None, biases, None, None, False, 0.0),
        *(w["output.W"].T, w["output.b"][0]),
        attn_mask=torch.ones(len(query), len(query), dtype=torch.bool).triu(1) if causal else None,
        use_separate_proj_weight=True,
        **{f"{name[0]}_proj_weight": w[f"{name}.W"].T for name in ("query", "keys", "values")},
    )
    return output[:, 0], weights[0]


@pytest.mark.parametrize(("heads", "causal"), [(1, False), (3, False), (2, True)])
def test_attention_is_pytorchs(kernels, rng, heads, causal):
    class Model(pq.Network):
        x, memory, y = pq.Vectors(6), pq.Vectors(4), pq.Vectors(6)
        attended = pq.Attention(x, over=memory, heads=heads, causal=causal)
        alignment = attended.weights
        loss = pq.SquaredError(attended, y)

    network, lengths = in_float64(Model), (3, 0, 7, 2)
    network.load_state_dict({k: rng.standard_normal(v.shape) for k, v in network.state_dict().items()})
    inputs = {
        "x": vectors(rng, 6, *lengths),
        "memory": vectors(rng, 4, *(lengths if causal else (9, 2, 1, 0))),
    }
    twins, y = twins_of(network), vectors(rng, 6, *lengths)
    own = {name.removeprefix("attended."): each for name, each in twins.items()}
    outputs, weights = zip(
        *(attend(own, *pair, heads, causal) for pair in zip(*inputs.values(), strict=False)), strict=True
    )
    for field in ("alignment", "attended.weights"):
        for found, expected in zip(network.predict(field, **inputs), weights, strict=True):
            assert_close(found, expected.detach().double())
    assert_trains_as(network, inputs | {"y": y}, twins, mean_square(outputs, y))


def test_one_query_for_each_example_gives_one_vector(backend, rng):
    class Model(pq.Network):
        x, memory = pq.Vector(6), pq.Vectors(4)
        attended = pq.Attention(x, over=memory, heads=2)

    network, x, memory = in_float64(Model), rng.standard_normal((3, 6)), vectors(rng, 4, 5, 0, 2)
    own = {name.removeprefix("attended."): each.detach() for name, each in twins_of(network).items()}
    found = [network.predict(field, x=x, memory=memory) for field in ("attended", "attended.weights")]
    for i in range(3):
        for each, expected in zip(found, attend(own, x[i : i + 1], memory[i], 2, False), strict=True):
            assert_close(each[i], expected[0].double())


def test_a_parameter_is_the_query_of_every_example(backend, rng):
    class Model(pq.Network):
        memory, y, query = pq.Vectors(4), pq.Vector(6), pq.Parameter(1, 6)
        attended = pq.Attention(query, over=memory, heads=2)
        loss = pq.SquaredError(attended, y)

    network, memory, y = in_float64(Model), vectors(rng, 4, 5, 1, 2), rng.standard_normal((3, 6))
    twins = twins_of(network)
    own = {name.removeprefix("attended."): each for name, each in twins.items()}
    outputs = [attend(own, twins["query.W"], each, 2, False)[0] for each in memory]
    assert_trains_as(network, {"memory": memory, "y": y}, twins, mean_square(outputs, [y]))


def convolve(W, b, x, stride=1, dilation=1, padding="same"):
    x, span = torch.as_tensor(x), dilation * (len(W) - 1)
    if not len(x):
        return b[:0]
    before = span if padding == "causal" else span // 2
    padded = F.pad(x.T[None], (before, span - before))
    return F.conv1d(padded, W.permute(2, 1, 0), b[0], stride, dilation=dilation)[0].T


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "padding"),
    [(1, 1, 1, "same"), (3, 1, 2, "same"), (4, 2, 1, "same"), (3, 3, 2, "causal"), (1, 2, 1, "same")],
)
def test_two_convolutions_are_pytorchs_and_their_lengths_follow(
    backend, rng, kernel, stride, dilation, padding
):
    class Model(pq.Network):
        y, x = pq.Vectors(2), pq.Vectors(3)
        first = pq.Conv1d(x, 4, kernel, stride, dilation, padding, activation="tanh")
        second = pq.Conv1d(first, 2, 3, stride)
        loss = pq.SquaredError(second, y)

    network, x = in_float64(Model), vectors(rng, 3, 11, 0, 1, 4, 37)
    w = twins_of(network)
    firsts = [convolve(w["first.W"], w["first.b"], each, stride, dilation, padding).tanh() for each in x]
    outputs = [convolve(w["second.W"], w["second.b"], each, stride) for each in firsts]
    for found, expected in zip(network.predict(x=x), outputs, strict=True):
        assert_close(found, expected.detach())
    y = vectors(rng, 2, *map(len, outputs))
    with pytest.raises(ValueError, match=f"example 0 has {len(y[0])} .* but {len(y[0]) - 1} y"):
        network.evaluate(x=x, y=[y[0][1:], *y[1:]])
    assert_trains_as(network, {"x": x, "y": y}, w, mean_square(outputs, y))


def test_a_stream_carries_a_causal_convolution(backend, rng):
    class Model(pq.Network):
        x = pq.Vectors(3)
        y = pq.Conv1d(pq.Conv1d(pq.Conv1d(x, 4, 3, 1, 2, "causal"), 4, 1), 2, 2, padding="causal")

    network, x = Model(), vectors(rng, 3, 12, 12)
    stream, cuts = network.stream(2), [(0, 1, 1, 9, 11), (0, 5, 7, 7, 11)]
    chunks = [
        stream.predict(x=[each[c[i] : c[i + 1]] for each, c in zip(x, cuts, strict=False)]) for i in range(4)
    ]
    last = stream.step(x=[each[-1] for each in x])
    for row, expected in enumerate(network.predict(x=x)):
        assert_close(np.concatenate([*(chunk[row] for chunk in chunks), last[row, None]]), expected)


def test_a_stream_attends_to_a_whole_memory(backend, rng):
    class Model(pq.Network):
        x, memory = pq.Vectors(3), pq.Vectors(2)
        y = pq.Attention(pq.Gru(x, 4), over=pq.Conv1d(memory, 3, 3, stride=2))

    network, x, memory = Model(), vectors(rng, 3, 7), vectors(rng, 2, 300)
    stream = network.stream()
    chunks = [stream.predict(x=[part], memory=memory)[0] for part in np.split(x[0], [3])]
    assert_close(np.concatenate(chunks), network.predict(x=x, memory=memory)[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda h: pq.Conv1d(h, 2, 3), "looks ahead"),
        (lambda h: pq.Conv1d(h, 2, 3, 2, padding="causal"), "its steps are not those of an input"),
        (lambda h: pq.Attention(h, over=h), "looks ahead"),
        (lambda h: pq.Attention(h, over=h, causal=True), "has a state"),
        (lambda h: pq.Attention(h, over=pq.Conv1d(h, 2, 1, 2)), "depends on all of x"),
        (lambda h: pq.Concat(h, pq.Pool(h)), "depends on all of x"),
    ],
)
def test_what_needs_other_steps_is_not_streamed(make, message):
    x = pq.Vectors(3)
    network = type("Model", (pq.Network,), {"x": x, "y": make(pq.Gru(x, 4))})()
    with pytest.raises(ValueError, match=rf"Model\.y cannot take a sequence in chunks: .*{message}"):
        network.stream().predict(x=[np.ones((2, 3))])


def test_a_memory_that_is_aligned_only_later_is_not_streamed_either():
    class Model(pq.Network):
        x, memory = pq.Vectors(3), pq.Vectors(3)
        attended = pq.Attention(pq.Gru(x, 3), over=memory)
        y = pq.Concat(attended, memory)

    with pytest.raises(ValueError, match="attended cannot take a sequence in chunks"):
        Model().stream()


def test_columns_and_a_repeated_vector(backend, rng):
    class Model(pq.Network):
        image, y = pq.Array(2, 3, 5), pq.Vectors(8)
        W, summary_W = pq.Parameter(1, 2, 3, 5), pq.Parameter(30, 2)
        scaled = pq.Apply(blocks.MultiplyBlock, image, W)
        both = pq.Concat(pq.Apply(blocks.DotBlock, summary_W, None, pq.Flatten(image)), pq.Columns(scaled))
        loss = pq.SquaredError(both, y)

    network, image, y = in_float64(Model), rng.standard_normal((4, 2, 3, 5)), vectors(rng, 8, 5, 5, 5, 5)
    w, x = twins_of(network), torch.tensor(image)
    summaries = (x.flatten(1) @ w["summary_W.W"])[:, None].expand(-1, 5, -1)
    both = torch.cat([summaries, (x * w["W.W"]).flatten(1, 2).transpose(1, 2)], -1)
    assert_close(np.array(network.predict(image=image)), both.detach())
    assert_trains_as(network, {"image": image, "y": y}, w, mean_square(list(both), y))


def test_inner_sequences_are_read_as_if_each_were_an_example(backend, rng):
    class Alone(Speller):
        letters = pq.Tokens(5)
        tags = scores = loss = None

    network, letters = Speller(), spelled(rng)
    alone = Alone()
    alone.load_state_dict({name: network.state_dict()[name] for name in alone.state_dict()})
    for found, words in zip(network.predict("words", letters=letters), letters, strict=True):
        assert_close(found, alone.predict("words", letters=words))
    whole, stream = network.probabilities(letters=letters[2:3])[0], network.stream()
    chunks = [stream.probabilities(letters=[part])[0] for part in (letters[2][:2], [], letters[2][2:])]
    assert_close(np.concatenate(chunks), whole)


def test_gradients_reach_inner_sequences(backend, rng):
    class Model(pq.Network):
        letters, y = pq.NestedTokens(5), pq.Vectors(2)
        embedded = pq.Embedding(letters, 3)
        convolved = pq.Conv1d(embedded, 2, 3, stride=2)
        loss = pq.SquaredError(pq.Pool(convolved, "sum"), y)

    network, letters = in_float64(Model), spelled(rng)
    w, y = twins_of(network), vectors(rng, 2, *map(len, letters))
    words = [w["embedded.W"][word] for example in letters for word in example]
    outputs = [convolve(w["convolved.W"], w["convolved.b"], each, 2).sum(0, keepdim=True) for each in words]
    assert_trains_as(network, {"letters": letters, "y": y}, w, mean_square(outputs, y))


def test_a_tagger_learns_from_letters_in_windows_and_micro_batches(backend, rng):
    letters = [[rng.integers(5, size=rng.integers(1, 6)) for _ in range(rng.integers(9))] for _ in range(200)]
    data = {"letters": letters, "tags": [[word[-1] % 3 for word in each] for each in letters]}
    network = Speller()
    network.fit(data, epochs=8, batch=8, accumulate=2, window=4, lr=0.03, verbose=False)
    assert network.evaluate(data)["accuracy"] > 0.97


@pytest.mark.parametrize(
    ("letters", "message"),
    [
        ([[[1]], [1, 2]], r"takes sequences of ids, but example 1 is \[1, 2\]"),
        ([[[1]], [["a"]]], "takes sequences of ids, but example 1"),
        ([[[1]], [], [[], [0, 5]]], r"takes ids in 0\.\.4, but example 2 has 5"),
        ([[[1.5]]], "example 0 has 1.5"),
        ([[[1]], [[1] * 10]], "up to 9 ids at each step, but example 1 has 10; raise its max_length"),
    ],
)
def test_wrong_inner_sequences_are_refused(letters, message):
    with pytest.raises(ValueError, match=message):
        Speller().predict(letters=letters)


def test_teacher_forcing_adds_the_start_and_the_end(backend):
    class Model(Translator):
        following = Translator.previous.next

    network, target = Model(), [[0, 1, 2, 0], [], [1]]
    for found, ids in zip(network.predict("previous", target=target), target, strict=True):
        assert_same(found, np.array([K, *ids], np.int32))
    for found, ids in zip(network.predict("following", target=target), target, strict=True):
        assert_same(found, np.array([*ids, K], np.int32))
    assert network.evaluate(source=[[1], [2, 3], []], target=target)["count"] == 8


class Listener(blocks.CompositeBlock):
    """A cell that attends from its state, and feeds the result back."""

    aligned_arguments = ()

    def __init__(self, W, x, memory, prev_h, *, memory_mask):
        attended = blocks.DotProductAttentionBlock(prev_h, memory, memory, memory_mask).output
        both = blocks.HorizontalStackBlock(x, attended).output
        self.h = blocks.NonlinearityBlock(blocks.DotBlock(W, None, both).output, "tanh").output


def test_apply_gives_a_cell_a_whole_memory_at_each_step(backend, rng):
    class Model(pq.Network):
        x, memory, y = pq.Vectors(2), pq.Vectors(3), pq.Vectors(3)
        W, keys = pq.Parameter(5, 3), pq.Dense(memory, 3, bias=False)
        loss = pq.SquaredError(pq.Apply(Listener, W, x, keys, states={"h": 3}), y)

    network = in_float64(Model)
    data = {"x": vectors(rng, 2, 3, 6), "memory": vectors(rng, 3, 7, 2), "y": vectors(rng, 3, 3, 6)}
    w, outputs = twins_of(network), []
    for x, memory in zip(data["x"], data["memory"], strict=True):
        h, keys = torch.zeros(1, 3, dtype=torch.float64), torch.tensor(memory) @ w["keys.W"]
        for step in torch.tensor(x):
            h = (torch.cat([step[None], F.scaled_dot_product_attention(h, keys, keys)], 1) @ w["W.W"]).tanh()
            outputs.append(h)
    assert_trains_as(network, data, w, mean_square(outputs, data["y"]))


class Twice(Speller):
    sounds = pq.NestedTokens(5)


@pytest.mark.parametrize(
    ("base", "field", "message"),
    [
        (Translator, lambda n: pq.SoftmaxCe(n.scores, n.target), r"len\(target\) \+ 1 and len.*\.next"),
        (Translator, lambda n: pq.Concat(n.encoded, pq.Conv1d(n.encoded, 2, 3, 2)), r"len\(source\) / 2"),
        (Translator, lambda n: pq.Dense(n.attended.weights, 2), "can only be predicted"),
        (Translator, lambda n: pq.Attention(n.decoded, n.encoded, heads=3), "3 heads cannot share"),
        (Translator, lambda n: pq.Attention(n.decoded, pq.Pool(n.encoded)), "needs a sequence"),
        (Translator, lambda n: pq.Conv1d(n.encoded, 2, 3, padding="valid"), "padding"),
        (Translator, lambda n: pq.Conv1d(n.encoded, 2, 0), "kernel must be a whole number"),
        (Translator, lambda n: pq.Columns(n.encoded), "needs an image"),
        (Translator, lambda n: pq.TeacherForcing(n.encoded), "needs Tokens"),
        (Speller, lambda n: pq.Concat(n.embedded, n.words), "a Pool makes one vector of each inner"),
        (Speller, lambda n: pq.Gru(n.embedded, 3, initial=n.read.final.h), "beside the inner sequences"),
        (
            Speller,
            lambda n: pq.Formula(lambda a, b: a + b, n.read, pq.Pool(n.read.final.h)),
            "beside the inner",
        ),
        (Twice, lambda n: pq.Attention(n.embedded, pq.Embedding(n.sounds, 4)), "beside the inner sequences"),
        (
            Translator,
            lambda n: pq.SoftmaxCe(pq.Dense(n.decoded, K), n.previous.next),
            "include the end token",
        ),
        (Speller, lambda n: pq.SoftmaxCe(pq.Dense(n.read, 5), n.letters), "pool them first"),
    ],
)
def test_wrong_wiring_is_refused_by_name(base, field, message):
    with pytest.raises(ValueError, match=rf"^Model\.y: .*{message}"):
        type("Model", (base,), {"y": field(base)})()


def test_inner_sequences_are_not_predicted():
    with pytest.raises(ValueError, match="read has inner sequences"):
        Speller().predict("read", letters=[[[1]]])
