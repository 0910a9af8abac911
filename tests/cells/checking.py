"""Comparing a cell's block with the reference: its values, and every gradient."""

import numpy as np

import pyquagga as pq
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from tests.cells import reference
from tests.support.helpers import add_gradient, assert_close, gradient_of, host


class Rig:
    """A cell's block on seeded inputs. Rows that the mask leaves out hold NaN."""

    def __init__(self, cell, sizes, options=(), dtype="float64", masked=True, reverse=False, initial=True):
        (T, B, D, H), self.rng = sizes, np.random.default_rng(0)
        self.cell, self.dtype, self.reverse = cell, dtype, reverse
        self.options = cell._defaults() | dict(options) | {"inputs": D, "width": H}
        first = cell.initial_parameters(D, H, **dict(options))
        self.parameters = {
            n: self._variable(p + self._normal(p.shape) / (4 * H**0.5)) for n, p in first.items()
        }
        self.x = self._variable(np.zeros((T, B, D)))
        self.steps, self.rows, _ = self.x._matrix._sizes
        self.mask = Connector(Matrix._kind()._zeros((self.steps, self.rows, 1), dtype, 0)) if masked else None
        self.trace = cell.block(self.parameters, self.x, H, **dict(options))._plan.trace
        self.initial = {}
        for name, state in self.trace.states.items() if initial else ():
            self.initial[name] = Connector(Matrix._kind()._zeros((self.rows, state.width), dtype, 0), 0)
        self.block = cell.block(
            self.parameters, self.x, H, mask=self.mask, initial=self.initial, reverse=reverse, **dict(options)
        )
        self.model = pq.Model([self.block])
        self.variables = {"x": self.x, **self.parameters, **self.initial}
        self.results = {"output": self.block.output, **self.block.final}

    def feed(self, steps=None, rows=None):
        self.steps[:] = self.steps.value if steps is None else steps
        self.rows[:] = self.rows.value if rows is None else rows
        x = self._normal(self.x.shape)
        if self.mask is not None:
            mask = self.rng.random(self.mask.shape) < 0.75
            self._assign(self.mask, mask)
            x = np.where(mask, x, np.nan)
        self._assign(self.x, x)
        for state in self.initial.values():
            self._assign(state, 0.5 + self.rng.random(state.shape))
        self.seeds = {name: self._normal(each.shape) for name, each in self.results.items()}
        if self.cell is pq.cells.Slstm and pq.precision != "fp32":
            # Rounding can turn a near tie in its maximum. That cancels in h, but not in the other states.
            self.seeds |= {name: 0 * self.seeds[name] for name in "cnm"}

    def run(self):
        """Both passes. Returns the results, and the gradients under 'd ' and their names."""
        for each in self.variables.values():
            each.fprop()
        self.model.fprop()
        for name, each in self.results.items():
            add_gradient(each, self.seeds[name])
        self.model.bprop()
        found = {name: host(each) for name, each in self.results.items()}
        return found | {f"d {name}": host(gradient_of(each)) for name, each in self.variables.items()}

    def expected(self, noise=0.0, seed=0):
        """`noise` is a relative error to give the variables."""
        rng = np.random.default_rng(seed)
        arrays = {
            name: reference.Array(np.nan_to_num(host(each)) * rng.normal(1, noise, each.shape))
            for name, each in self.variables.items()
        }
        initial = [
            arrays.get(name)
            or reference.Array(np.full((self.rows.value, state.width), self.trace.initial[name]))
            for name, state in self.trace.states.items()
        ]
        noises = [host(self.block._runner._matrix(each)) for each in self.block._plan.trace.noises]
        mask = None if self.mask is None else host(self.mask)
        outputs, final = reference.run_cell(
            self.cell.step, self.options | arrays, arrays["x"], mask, initial, self.reverse, noises
        )
        final = dict(zip(self.trace.states, final, strict=True))
        reference.backward(
            *zip(outputs, self.seeds["output"], strict=True), *((final[n], self.seeds[n]) for n in final)
        )
        found = {"output": np.reshape([each.data for each in outputs], self.block.output.shape)}
        found |= {name: each.data for name, each in final.items()}
        return found | {f"d {name}": each.gradient for name, each in arrays.items()}

    def check(self, bound=None, steps=None, rows=None):
        self.feed(steps, rows)
        self.compare(self.run(), bound)

    def compare(self, actual, bound=None):
        for name, expected in self.expected().items():
            assert_close(actual[name], expected, name, bound)

    def condition_number(self):
        """By how much the reference magnifies errors in the variables, in the last run's worst result."""
        exact = self.expected()
        return max(
            1e6 * np.linalg.norm(disturbed[name] - x) / np.linalg.norm(x)
            for disturbed in [self.expected(1e-6, seed) for seed in range(4)]  # One draw may miss a lone sum.
            for name, x in exact.items()
            if x.any()
        )

    def _normal(self, shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def _variable(self, values):
        return Connector(Matrix.from_npa(values.astype(np.float32), self.dtype), 0)

    def _assign(self, connector, values):
        connector.assign_npa(pq.context.Context.default(), values.astype(host(connector).dtype))
