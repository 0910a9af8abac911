"""Users' cells as PyTorch modules."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch

import pyquagga as pq
import pyquagga.torch as pqt
from benchmarks.cell_models import Lstm
from tests.cells import reference
from tests.cells.examples import FAMILIES, NAMED, random_cell
from tests.pytorch.forms import Call, assert_alike, draw_options, in_precision
from tests.support.helpers import assert_close


def in_our_layout(name, tensor):
    """From nn.LSTM's, where the candidate is the third gate."""
    i, f, z, o = torch.as_tensor(tensor).chunk(4)
    return torch.cat([z, i, f, o]).reshape(4 * len(z), -1).T


def ours_for(name):
    for theirs, ours in {"weight_ih": "W", "weight_hh": "R", "bias_ih": "b"}.items():
        name = name.replace(theirs, ours)
    return name


@pytest.mark.parametrize("seed", range(12))
def test_an_lstm_cell_matches_the_lstm_module_in_any_form(place, seed):
    """That module is tested against PyTorch's."""
    rng, on_gpu = np.random.default_rng(seed), place == "cuda"
    options, precision = draw_options(rng), ["fp32", "tf32", "mixed"][seed % 3] if on_gpu else "float64"
    lstm, layer = pqt.LSTM(5, 40, **options).double(), pqt.Layer(Lstm, 5, 40, **options)
    with torch.no_grad():
        for name, each in lstm.named_parameters():
            each.copy_(0 if "bias_hh" in name else each.float())
    layer.load_state_dict(
        {ours_for(n): in_our_layout(n, each) for n, each in lstm.state_dict().items() if "bias_hh" not in n}
    )
    call = Call(rng, lstm, [40, 40], 6, 3)
    flags = torch.tensor(rng.random(call.x.shape[:-1]) < 0.3 * (seed % 2))
    expected = {
        ours_for(name): in_our_layout(name, each).numpy() if "_l" in name else each
        for name, each in call.run(lstm, reset=call.in_form(flags)).items()
        if "bias_hh" not in name
    }
    layer.to(place, torch.float32 if on_gpu else torch.float64)
    reset = call.in_form(flags.to(place)) if seed % 2 else None
    assert_alike(
        call.run(layer, functools.partial(in_precision, precision), reset=reset), expected, precision
    )


def check_against_the_reference(cell, options, place, dtype=torch.float64, bound=None, inputs=5, width=6):
    torch.manual_seed(0)
    layer, x = (
        pqt.Layer(cell, inputs, width, **options).to(place, dtype).eval(),
        torch.randn(4, 3, inputs).to(place, dtype),
    )
    with in_precision(bound):
        output, _ = layer(x.requires_grad_())
    (output * (seeds := torch.randn(output.shape)).to(output)).sum().backward()
    variables = {"x": x, **{name.removesuffix("_l0"): each for name, each in layer.named_parameters()}}
    arrays = {name: reference.Array(each.detach().double().cpu().numpy()) for name, each in variables.items()}
    initial = [reference.Array(np.full((3, state.width), state.init)) for state in layer._states]
    members = cell._defaults() | options | {"inputs": inputs, "width": width} | arrays
    ones = [
        np.ones(
            (*n.extent, n.width)
            if isinstance(n.extent, tuple)
            else (4 if n.extent.name == "STEPS" else 1, 3, n.width)
        )
        for n in noises_of(layer)
    ]
    outputs, _ = reference.run_cell(cell.step, members, arrays["x"], None, initial, False, ones)
    reference.backward(*zip(outputs, seeds.double().numpy(), strict=True))
    assert_close(
        output.detach().double().cpu().numpy(), np.array([each.data for each in outputs]), bound=bound
    )
    for name, each in variables.items():
        assert_close(each.grad.double().cpu().numpy(), arrays[name].gradient, name, bound)


def noises_of(layer):
    number = layer._program(0, has_dropout=True, trains=False, masked=False, resets=False)
    return pqt._cells.PROGRAMS[number].plan.trace.noises


@pytest.mark.parametrize("name", NAMED)
def test_named_cells(place, name):
    check_against_the_reference(*NAMED[name], place)


@pytest.mark.parametrize("seed", range(18))
def test_random_cells(place, seed):
    inputs, width = [(5, 6), (1, 4), (3, 1)][seed // 3 % 3]
    check_against_the_reference(
        random_cell(seed, list(FAMILIES)[seed % 3], inputs, width), {}, place, inputs=inputs, width=width
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mgu", "slstm with heads", "min-gru", "projected"])
@pytest.mark.parametrize("precision", ["fp32", "mixed"])
def test_named_cells_in_float32(name, precision):
    check_against_the_reference(*NAMED[name], "cuda", torch.float32, precision, 9, 70)


def test_a_batch_of_one_that_comes_first(place):
    layer = pqt.Layer(Lstm, 3, 4, batch_first=True, device=place, dtype=torch.float64)
    x = torch.randn(1, 5, 3, device=place, dtype=torch.float64, requires_grad=True)

    def results(rows):
        output = layer(x.repeat(rows, 1, 1))[0][:1]
        return output, *torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(results(1), results(2))


def test_dropout_copies_and_compiling(place):
    layer, x = pqt.Layer(NAMED["regularised"][0], 3, 8, p=0.4).to(place), torch.randn(5, 2, 3, device=place)
    assert repr(layer) == "Layer(Regularised, 3, 8, p=0.4)"
    assert not torch.equal(layer(x)[0], layer(x)[0])

    def gradients(module):
        torch.manual_seed(0)
        return torch.autograd.grad(module(x)[1].square().sum(), list(module.parameters()))

    for each in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.compile(layer, backend="aot_eager"),
    ):
        torch.testing.assert_close(gradients(each), gradients(layer))
    assert layer.path.name == ("persistent" if place == "cuda" else "per-step")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, x: m(x[..., :2]), RuntimeError, "input_size"),
        (lambda m, x: m(x[None]), ValueError, "4D"),
        (lambda m, x: m(x.double()), ValueError, "dtype"),
        (lambda m, x: m(x[:0]), RuntimeError, "at least one step"),
        (lambda m, x: m(x, torch.ones(1, 2, 4)), RuntimeError, "sizes"),
        (lambda m, x: m(x, reset=torch.ones(2, 5)), RuntimeError, r"size \(5, 2\)"),
        (lambda m, x: m(x, reset=[1]), TypeError, "tensor"),
        (lambda m, x: pqt.Layer(pq.Lstm, 3, 4), TypeError, "subclass of Cell"),
        (lambda m, x: pqt.Layer(Lstm, 3, 4, heads=2), TypeError, "no option 'heads'"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(pqt.Layer(Lstm, 3, 4), torch.ones(5, 2, 3))
