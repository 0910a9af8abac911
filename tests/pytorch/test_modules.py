"""LSTM, GRU and RNN against their parents in float64 on the CPU."""

import copy
import functools
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import pyquagga.torch as pqt
from pyquagga.cells import LayerNormLstm
from pyquagga.torch._stream import DIRECT_RUNS
from tests.cells.emulation import H100
from tests.emulator.running import emulate, emulate_per_step, prefer_pipelined
from tests.pytorch.forms import Call, assert_alike, draw_options, in_precision

KINDS = ["LSTM", "GRU", "RNN"]


def twins(kind, *sizes, place="cpu", **options):
    torch.manual_seed(0)
    ours, parent = getattr(pqt, kind)(*sizes, **options), getattr(nn, kind)(*sizes, **options)
    parent.load_state_dict(ours.state_dict())
    return ours.to(place), parent.double()


def drawn(seed, place, sizes):
    rng, kind = np.random.default_rng(seed), KINDS[seed % 3]
    inputs, hidden, steps, rows = (int(rng.choice(each)) for each in sizes)
    ours, parent = twins(kind, inputs, hidden, place=place, bias=bool(rng.integers(4)), **draw_options(rng))
    for pair in zip(ours.parameters(), parent.parameters(), strict=True):
        for each in pair if rng.integers(6) == 0 else ():
            each.requires_grad_(False)
    return ours, parent, Call(rng, ours, [hidden] * (1 + (kind == "LSTM")), steps, rows)


@pytest.mark.parametrize("seed", range(60))
def test_any_options_and_form_on_numpy(monkeypatch, seed):
    choose = pqt._modules._path_for
    monkeypatch.setattr(pqt._modules, "_path_for", lambda *call: choose(*call[:-1], True))
    ours, parent, call = drawn(seed, "cpu", [(1, 3), (1, 4, 5), (1, 2, 6), (1, 4)])
    assert_alike(call.run(ours.double()), call.run(parent), "float64")
    assert ours.path.name == "per-step"


@pytest.mark.parametrize("seed", range(6))
def test_the_persistent_kernels_in_the_emulator(monkeypatch, seed):
    emulate(monkeypatch, H100)
    for module in (pqt._builtin, pqt._modules):
        monkeypatch.setattr(module, "path_of", pqt._modules.path_of.__wrapped__)
    ours, parent, call = drawn(seed, "cpu", [(3,), (9, 20), (4,), (3,)])
    call.lengths = np.maximum(call.lengths, 3)
    assert_alike(call.run(ours, functools.partial(in_precision, "fp32")), call.run(parent), "fp32")
    assert ours.path.name == "persistent"


@pytest.mark.parametrize("kind", KINDS)
def test_the_gpus_per_step_path_in_the_emulator_with_its_margins(monkeypatch, rng, kind):
    ours, parent = twins(kind, 3, 6, bidirectional=True)
    call = Call(rng, ours, [6] * (1 + (kind == "LSTM")), 4, 3, "batch")
    call.initial = [rng.random((2, 3, 6)) for _ in call.uses[1:]]
    flags = torch.tensor(rng.random((4, 3)) < 0.4)
    expected = [call.run(parent), call.run(ours.double(), reset=flags)]
    emulate_per_step(monkeypatch)
    monkeypatch.setattr(
        pqt._device.Device, "alignment", property(lambda _: 8, lambda *_: None), raising=False
    )
    for given, results in zip((0 * flags, flags), expected, strict=True):
        assert_alike(call.run(ours, reset=given), results, "float64")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize("precision", ["fp32", "tf32", "mixed"])
def test_any_options_and_form_on_the_gpu(seed, precision):
    ours, parent, call = drawn(seed, "cuda", [(7, 40, 128), (21, 64, 130, 256), (5, 9), (1, 6, 19)])
    call.lengths = np.maximum(call.lengths, 3)
    context = functools.partial(in_precision, precision, [torch.float16, torch.bfloat16][seed % 2])
    # The last replays what the one before recorded. Each has its own memory.
    modules = [copy.deepcopy(ours) for _ in range(DIRECT_RUNS + 2)]
    expected = call.run(parent)
    for module in modules:
        if module is modules[-1]:
            call.x, call.initial = -call.x, [1 - each for each in call.initial]
            expected = call.run(parent)
        assert_alike(call.run(module, context), expected, precision)
        assert module.path.name == "persistent"
        for each in module.parameters():
            each.detach().fill_(torch.nan)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(9))
def test_any_options_and_form_in_the_pipelined_kernels(monkeypatch, seed):
    prefer_pipelined(monkeypatch, "gpu")
    for module in (pqt._builtin, pqt._modules):
        monkeypatch.setattr(module, "path_of", pqt._modules.path_of.__wrapped__)
    ours, parent, call = drawn(seed, "cuda", [(7, 40), (64, 136), (5,), (6, 150)])
    call.lengths = np.maximum(call.lengths, 3)
    assert_alike(
        call.run(ours, functools.partial(in_precision, "mixed", torch.bfloat16)), call.run(parent), "mixed"
    )
    assert ours.path.name == "pipelined"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["batch", "unsorted"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_resets_run_the_segments_as_the_parent_would_apart(place, rng, kind, form, dtype):
    ours, parent = twins(kind, 3, 6, num_layers=2, bidirectional=True, place=place)
    call, flags = (
        Call(rng, ours, [6] * (1 + (kind == "LSTM")), 7, 3, form),
        torch.tensor(rng.random((7, 3)) < 0.3),
    )
    call.initial, call.uses = (
        call.initial or [rng.random((4, 3, 6)) for _ in call.uses[1:]],
        [True] * len(call.uses),
    )

    class Apart(nn.Module):
        def __init__(self):
            super().__init__()
            self._parameters = parent._parameters

        def forward(self, x, hx):
            x, lengths = nn.utils.rnn.pad_packed_sequence(x) if form == "unsorted" else (x, [7] * 3)
            states, outputs, finals = hx if kind == "LSTM" else (hx,), [], []
            for row, length in enumerate(lengths):
                start, cuts = (
                    [each[:, row] for each in states],
                    [t for t in range(1, length) if flags[t, row]],
                )
                runs = [
                    parent(part, tuple(start) if kind == "LSTM" else start[0])
                    for part in x[:length, row].tensor_split(cuts)
                ]
                outputs.append(torch.cat([output for output, _ in runs]))
                first, last = (
                    torch.stack(runs[i][1]) if kind == "LSTM" else runs[i][1][None] for i in (0, -1)
                )
                finals.append(torch.where(torch.arange(4)[:, None] % 2 == 0, last, first))
            return call.in_form(nn.utils.rnn.pad_sequence(outputs)), tuple(torch.stack(finals, 2))

    found = call.run(
        ours.to(dtype), functools.partial(in_precision, "fp32"), reset=call.in_form(flags.to(place))
    )
    assert_alike(found, call.run(Apart()), "fp32" if dtype == torch.float32 else "float64")


@pytest.mark.parametrize(
    "arguments",
    [
        lambda x, h: (x[..., :2],),
        lambda x, h: (x[None],),
        lambda x, h: (x.double(),),
        lambda x, h: (x.long(),),
        lambda x, h: (x[:0],),
        lambda x, h: (x, (h[:, :1], h)),
        lambda x, h: (x, (h, h[0])),
        lambda x, h: (x, (h, h.double())),
        lambda x, h: (x, (h,)),
        lambda x, h: (x.to("meta"), (h, h)),
    ],
)
def test_a_wrong_argument_raises_as_in_the_parent(place, arguments):
    given, errors = arguments(torch.ones(5, 2, 3, device=place), torch.ones(1, 2, 4, device=place)), []
    for module in twins("LSTM", 3, 4):
        with pytest.raises((RuntimeError, ValueError, IndexError)) as caught:
            module.float().to(place)(*given)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (pqt.LSTM(3, 4), "CPU"),
        (pqt.LSTM(3, 4, proj_size=2), "proj_size"),
        (pqt.RNN(3, 4, nonlinearity="relu"), "relu"),
    ],
)
def test_what_would_be_no_faster_goes_to_the_parent(module, reason):
    x = torch.randn(5, 2, 3)
    assert torch.equal(module(x)[0], type(module).__mro__[2].forward(module, x)[0])
    assert (module.path.name, reason in module.path.reason) == ("pytorch", True)
    if reason != "CPU":
        with pytest.raises(RuntimeError, match=f"reset cannot.*{reason}"):
            module(x, reset=torch.zeros(5, 2))


def test_convert_keeps_the_parameters_and_copies_work(place):
    class Own(nn.GRU):
        pass

    model = nn.ModuleDict({"a": nn.Sequential(nn.LSTM(3, 4)), "b": nn.GRU(3, 4), "c": Own(3, 4)}).to(place)
    parameters, x = list(model.parameters()), torch.randn(5, 2, 3, device=place)
    expected = model["a"](x)[0]
    with pytest.warns(UserWarning, match="c is a Own"):
        assert pqt.convert(model) is model
    assert [type(each) for each in (model["a"][0], model["b"], model["c"])] == [pqt.LSTM, pqt.GRU, Own]
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    for each in (model["a"], copy.deepcopy(model["a"]), pickle.loads(pickle.dumps(model["a"]))):
        torch.testing.assert_close(each(x)[0], expected, atol=2e-3, rtol=0)
        assert each[0].path.name != "pytorch"


def test_several_passes_checkpoints_compiling_and_no_grad(place):
    module, xs = (
        twins("LSTM", 3, 8, num_layers=2, dropout=0.5, place=place)[0],
        torch.randn(2, 5, 2, 3, device=place),
    )

    def gradients(run):
        torch.manual_seed(1)
        return torch.autograd.grad(sum(run(x)[0].square().sum() for x in xs), list(module.parameters()))

    expected = gradients(module)
    torch.testing.assert_close(gradients(lambda x: checkpoint(module, x, use_reentrant=False)), expected)
    torch.testing.assert_close(gradients(torch.compile(module, backend="aot_eager")), expected)
    dropped, kept = module(xs[0])[0], module.eval()(xs[0])[0]
    assert not torch.allclose(dropped, kept)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert torch.equal(module(xs[0])[0], kept)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_one_that_comes_first(place, kind):
    """Its transpose counts as contiguous, with a stride of a whole sequence between rows."""
    ours, parent = twins(kind, 3, 4, place=place, batch_first=True, bidirectional=True)
    x = torch.randn(1, 5, 3)

    def results(module, x):
        output = module(x.requires_grad_())[0]
        found = output, *torch.autograd.grad(output.square().sum(), [x, *module.parameters()])
        return [each.double().cpu() for each in found]

    with in_precision("fp32"):
        found = results(ours, x.to(place, copy=True))
    assert ours.path.name != "pytorch"
    torch.testing.assert_close(found, results(parent, x.double()), rtol=1e-4, atol=1e-5)


def test_results_may_be_changed_in_place(place):
    ours, parent = twins("LSTM", 3, 4, place=place)
    x = torch.randn(5, 2, 3)

    def gradient(module, x):
        output, (h, c) = module(x.requires_grad_())
        h[:, 0] = 0
        loss = output.relu_().sum() + h.sum() + c.mul_(0.5).sum()
        return torch.autograd.grad(loss, x)[0].double().cpu()

    with in_precision("fp32"):
        found = gradient(ours, x.to(place, copy=True))
    torch.testing.assert_close(found, gradient(parent, x.double()), rtol=1e-4, atol=1e-5)


def test_the_operator_passes_pytorchs_checks(place):
    shapes = [(5, 2, 3), (2, 2, 8), (2, 2, 8), *[(32, 3), (32, 8), 32, 32] * 2]
    x, *others = (torch.randn(shape, device=place, requires_grad=True) for shape in shapes)
    arguments = "lstm fp32 train", [x, *others], [True, False, False, *[True] * 10]
    torch.library.opcheck(pqt._builtin.recurrence.operator, arguments)


def test_a_second_derivative_raises(place):
    x = torch.randn(5, 2, 3, device=place, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(pqt.GRU(3, 4).to(place)(x)[0].sum(), x, create_graph=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_transforms_that_must_see_inside_get_the_parent_or_an_error():
    (ours, parent), x = twins("GRU", 3, 4), torch.randn(5, 2, 3, dtype=torch.float64)
    for transformed in (torch.jit.script(nn.Sequential(ours.double())), torch.jit.trace(ours, x)):
        torch.testing.assert_close(transformed(x), parent(x))
    torch.testing.assert_close(*(torch.func.jvp(each, (x,), (x,)) for each in (ours, parent)))
    for refused in (lambda x: ours(x, reset=torch.zeros(5, 2)), pqt.Layer(LayerNormLstm, 3, 4).double()):
        with pytest.raises(RuntimeError, match=r"torch\.func"):
            torch.func.jvp(refused, (x,), (x,))


def test_packed_flags_follow_their_rows_however_ties_were_sorted(place):
    module, x = pqt.GRU(3, 4).to(place), torch.randn(5, 32, 3, device=place)
    flags, lengths = torch.rand(5, 32, device=place) < 0.3, [5] * 32
    found = module(
        pack_padded_sequence(x, lengths), reset=pack_padded_sequence(flags, lengths, enforce_sorted=False)
    )
    torch.testing.assert_close(found[1], module(x, reset=flags)[1])


def test_under_distributed_data_parallel(place, tmp_path):
    module, x = pqt.LSTM(3, 4).to(place), torch.randn(5, 2, 3, device=place)
    expected = torch.autograd.grad(module(x)[0].sum(), list(module.parameters()))
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        nn.parallel.DistributedDataParallel(module)(x)[0].sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close([each.grad for each in module.parameters()], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "make", [pqt.LSTM, functools.partial(pqt.Layer, LayerNormLstm)], ids=["LSTM", "Layer"]
)
def test_on_a_side_stream_without_waiting_and_in_a_cuda_graph(make, packed):
    module, x = make(16, 64, bidirectional=True).cuda(), torch.randn(6, 3, 16, device="cuda")

    def step():
        output, _ = module(pack_padded_sequence(x, [6, 4, 2]) if packed else x)
        return torch.autograd.grad(
            (output.data if packed else output).square().sum(), list(module.parameters())
        )

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(DIRECT_RUNS + 1):
                step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)


@pytest.mark.gpu
def test_pytorch_counts_all_its_memory_and_gets_it_back():
    gc.collect()
    before, module = torch.cuda.memory_allocated(), pqt.LSTM(32, 256).cuda()
    output, _ = module(pack_padded_sequence(torch.randn(50, 16, 32, device="cuda"), [50] * 16))
    assert torch.cuda.memory_allocated() - before > 50 * 16 * 256 * 4 * 6
    output.data.sum().backward()
    del module, output, _
    gc.collect()
    assert torch.cuda.memory_allocated() == before


def test_importing_pyquagga_does_not_import_pytorch():
    program = "import sys, pyquagga; assert 'torch' not in sys.modules; pyquagga.torch.LSTM"
    subprocess.run([sys.executable, "-c", program], check=True)
