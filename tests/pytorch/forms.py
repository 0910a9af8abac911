"""Drawing a module's options and inputs, and comparing two modules on them."""

import contextlib

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from tests.support.helpers import assert_close


def draw_options(rng):
    return {
        "num_layers": int(rng.integers(1, 4)),
        "batch_first": bool(rng.integers(2)),
        "bidirectional": bool(rng.integers(2)),
    }


class Call:
    """Seeded arguments in one of the forms, which any module with these options can be run on."""

    def __init__(self, rng, module, widths, steps, rows, form=None):
        self.form = form or str(rng.choice(["batch", "batch", "unbatched", "packed", "unsorted"]))
        self.batch_first, rows = module.batch_first, () if self.form == "unbatched" else (rows,)
        self.x = rng.standard_normal((steps, *rows, module.input_size))
        self.lengths = rng.integers(1, steps + 1, rows)
        if self.form == "packed":
            self.lengths = -np.sort(-self.lengths)
        count = module.num_layers * (1 + module.bidirectional)
        self.initial = (
            [0.5 + 0.3 * rng.standard_normal((count, *rows, n)) for n in widths] if rng.integers(3) else []
        )
        self.uses, self.seed = (
            rng.permutation([True, *rng.integers(2, size=len(widths))]),
            int(rng.integers(99)),
        )

    def in_form(self, steps):
        if self.form in ("packed", "unsorted"):
            return pack_padded_sequence(steps, self.lengths, enforce_sorted=self.form == "packed")
        return steps.transpose(0, 1).contiguous() if self.batch_first and self.form == "batch" else steps

    def run(self, module, context=contextlib.nullcontext, **keywords):
        """The results, and the gradients of a random sum of some of them, as float64 arrays by name."""
        like = next(module.parameters())
        x, *initial = (torch.tensor(each).to(like).requires_grad_() for each in (self.x, *self.initial))
        with context():
            output, final = module(
                self.in_form(x), tuple(initial) if len(initial) > 1 else next(iter(initial), None), **keywords
            )
        results = [output.data if isinstance(output, PackedSequence) else output]
        results += final if isinstance(final, tuple) else [final]
        rng = np.random.default_rng(self.seed)
        seeds = [torch.tensor(rng.standard_normal(each.shape)).to(each) for each in results]
        module.zero_grad()
        sum(
            (each * seed).sum() for each, seed, uses in zip(results, seeds, self.uses, strict=True) if uses
        ).backward()
        variables = {"x": x, **dict(enumerate(initial)), **dict(module.named_parameters())}
        found = {f"result {i}": each for i, each in enumerate(results)}
        found |= {
            f"d {name}": torch.zeros_like(each) if each.grad is None else each.grad
            for name, each in variables.items()
            if each.requires_grad
        }
        return {name: each.detach().double().cpu().numpy() for name, each in found.items()}


def assert_alike(found, expected, bound):
    assert found.keys() == expected.keys()
    for name in expected:
        assert_close(found[name], expected[name], name, bound)


@contextlib.contextmanager
def in_precision(precision, dtype=torch.bfloat16):
    autocast = torch.autocast("cuda", dtype) if precision == "mixed" else contextlib.nullcontext()
    with torch.backends.cudnn.flags(True, allow_tf32=precision == "tf32"), autocast:
        yield
