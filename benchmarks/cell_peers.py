"""The cells of `cell_models` as a Python loop in PyTorch, which is how it runs any cell that cuDNN lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import layer_norm, softplus

import pyquagga
from benchmarks import cell_models, peer, timing
from benchmarks.forms import Form
from benchmarks.workloads import LEARNING_RATE

_Weights = dict[str, Any]


def _normalized(x: Any) -> Any:
    return layer_norm(x, x.shape[-1:])


def _peephole(p: _Weights, from_x: Any, h: Any, c: Any) -> tuple[Any, ...]:
    z, i, f, o = (from_x + h @ p["R"]).chunk(4, -1)
    c = (f + p["pf"] * c).sigmoid() * c + (i + p["pi"] * c).sigmoid() * z.tanh()
    return (o + p["po"] * c).sigmoid() * c.tanh(), c


def _layer_norm(p: _Weights, from_x: Any, h: Any, c: Any) -> tuple[Any, ...]:
    z, i, f, o = (from_x + _normalized(h @ p["R"]) * p["gh"]).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * z.tanh()
    return o.sigmoid() * (_normalized(c) * p["gc"]).tanh(), c


def _slstm(p: _Weights, from_x: Any, h: Any, c: Any, n: Any, m: Any) -> tuple[Any, ...]:
    z, i, f, o = (from_x + h @ p["R"]).chunk(4, -1)
    f = m - softplus(-f)
    m = torch.maximum(f, i)
    f, i = (f - m).exp(), (i - m).exp()
    c, n = f * c + i * z.tanh(), f * n + i
    return o.sigmoid() * c / n, c, n, m


def _mgu(p: _Weights, from_x: Any, h: Any) -> tuple[Any, ...]:
    for_f, for_new = from_x.chunk(2, -1)
    f = (for_f + h @ p["Rf"]).sigmoid()
    return (h + f * ((for_new + (f * h) @ p["Rn"]).tanh() - h),)


def _of_x(p: _Weights, x: Any) -> Any:
    return (_normalized(x @ p["W"]) * p["gx"] if "gx" in p else x @ p["W"]) + p["b"]


# Each with the numbers that its states start from.
_STEPS: dict[str, tuple[Callable[..., tuple[Any, ...]], list[float]]] = {
    "peephole": (_peephole, [0, 0]),
    "layer-norm": (_layer_norm, [0, 0]),
    "slstm": (_slstm, [0, 0, 0, -math.inf]),
    "mgu": (_mgu, [0]),
}


class Model(nn.Module):  # type: ignore[misc]
    """With `hoisted`, the work on x is done for all steps before the loop."""

    def __init__(self, name: str, width: int, hoisted: bool, compiled: bool) -> None:
        super().__init__()
        pyquagga.processor_type = "cpu"
        network = cell_models.language_model(cell_models.CELLS[name], width)
        weights = {key: torch.from_numpy(each.to_host()) for key, each in network.parameters.items()}
        p = {key.removeprefix("hidden.0."): each for key, each in weights.items() if key.startswith("hidden")}
        if name == "slstm":
            p["R"] = torch.cat([p.pop(f"R{gate}")[0] for gate in "zifo"], 1)
        if name == "mgu":
            (Wf, Rf), (Wn, Rn) = (p[key].split([cell_models.EMBEDDING, width]) for key in ("Wf", "Wn"))
            p = {"W": torch.cat([Wf, Wn], 1), "b": torch.cat([p["bf"], p["bn"]]), "Rf": Rf, "Rn": Rn}
        self.cell = nn.ParameterDict({key: each.clone() for key, each in p.items()})
        self.table, self.W, self.b = (
            nn.Parameter(weights[key]) for key in ("embedding.W", "scores.W", "scores.b")
        )
        step, self._inits = _STEPS[name]
        whole_step = step if hoisted else lambda p, x, *states: step(p, _of_x(p, x), *states)
        # The whole loop would take minutes to compile.
        prepare: Any = torch.compile if compiled else lambda function: function
        self._step, self._of_x = prepare(whole_step), prepare(_of_x)
        self._width, self._hoisted = width, hoisted

    def forward(self, tokens: Any) -> Any:
        xs, p = nn.functional.embedding(tokens, self.table), dict(self.cell)
        if torch.is_autocast_enabled(xs.device.type):  # Or a graph would cast the weights at every step.
            dtype = torch.get_autocast_dtype(xs.device.type)
            xs, p = xs.to(dtype), {key: each.to(dtype) for key, each in p.items()}
        # States that want gradients, as later ones do, spare the first step a compilation of its own.
        states = [xs.new_full((xs.shape[1], self._width), init).requires_grad_() for init in self._inits]
        outputs = []
        with torch.autocast(xs.device.type, enabled=False):
            for x in (self._of_x(p, xs) if self._hoisted else xs).unbind():
                states = list(self._step(p, x, *states))
                outputs.append(states[0])
        return torch.cat(outputs) @ self.W + self.b


class Trainer(peer.Trainer):
    """On the GPU the step is compiled, in bfloat16 and in a CUDA graph. On the CPU it is eager."""

    def __init__(self, name: str, width: int, device: str, hoisted: bool) -> None:
        self._on_gpu = device == "gpu"
        self._device, _ = timing.in_pytorch(device)
        self._form = Form("bf16", graphed=True, compiled=True) if self._on_gpu else Form("fp32")
        self._bytes_before = 0  # It has a process of its own.
        self.model = Model(name, width, hoisted, self._form.compiled).to(self._device)
        tokens, targets = (torch.from_numpy(each.T.copy()).long() for each in cell_models.batch().values())
        self._inputs, self._labels = tokens.to(self._device), targets.flatten().to(self._device)
        self._adam = torch.optim.Adam(
            self.model.parameters(), LEARNING_RATE, capturable=self._on_gpu, fused=True
        )
        self._forward = peer._cross_entropy
        if self._on_gpu:
            self._eager_step()  # Compiling takes memory that training does not.
            peer._release(device, Form("bf16"))
            torch.cuda.reset_peak_memory_stats()
        self._graph = self._capture() if self._on_gpu else None
