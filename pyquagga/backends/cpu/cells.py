"""One step of each recurrent cell, forward and backward, without masks.

`forward` writes the new states and, in ``kept[t]``, the activations side by side. `backward` writes
the gradients of x @ W and h @ R, and turns each state's gradient into that of the previous state,
less what flows through h @ R. The arithmetic is in place, since at these sizes temporaries and
extra passes would cost as much as the product.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pyquagga.backends._arguments import Recurrence
from pyquagga.backends.cpu.memory import HostArray


class _Cell:
    def __init__(self, layer: Recurrence) -> None:
        self.layer = layer
        self.c: Any = layer.c
        self.hidden = layer.shape[-1]
        self.work = np.empty((3, *layer.shape[1:]), layer.initial_h.dtype)

    def previous_c(self, t: int) -> Any:
        before = t + 1 if self.layer.reverse else t - 1
        return self.c[before] if 0 <= before < len(self.c) else self.layer.initial_c

    def split(self, gates: HostArray) -> list[HostArray]:
        return [gates[:, start : start + self.hidden] for start in range(0, gates.shape[1], self.hidden)]

    def start(self, t: int) -> HostArray:
        """x @ W + b, in the place where the activations will be kept."""
        inputs: Any = self.layer.inputs
        gates: HostArray = self.layer.kept[t, :, : inputs.shape[-1]]
        np.add(inputs[t], 0 if self.layer.bias is None else self.layer.bias, out=gates)
        return gates

    def forward(self, t: int, product: HostArray, previous_h: HostArray, h: HostArray) -> None:
        raise NotImplementedError

    def backward(
        self,
        t: int,
        previous_h: HostArray,
        clip: float,
        d_gates: HostArray,
        d_product: HostArray,
        *states: HostArray,
    ) -> None:
        raise NotImplementedError


def _sigmoid(x: HostArray, spare: HostArray) -> None:
    """In place, by way of the contiguous array `spare`, on which numpy's loops run longer."""
    work = np.negative(x, out=spare.ravel()[: x.size].reshape(x.shape))
    np.exp(work, out=work)
    work += 1
    np.divide(1, work, out=x)


def _clip(gradient: HostArray, bound: float) -> None:
    if bound != np.inf:
        np.clip(gradient, -bound, bound, out=gradient)


class Lstm(_Cell):
    """z = tanh, i, f, o = sigmoid;  c = i z + f c_prev;  h = o tanh(c)"""

    def __init__(self, layer: Recurrence) -> None:
        super().__init__(layer)
        if layer.inputs is None:  # Only the backward pass needs these.
            self.slopes = np.empty(layer.kept.shape[1:], layer.initial_h.dtype)
            self.is_z = np.repeat(np.array([1, 0, 0, 0], layer.initial_h.dtype), self.hidden)

    def forward(self, t: int, product: HostArray, previous_h: HostArray, h: HostArray) -> None:
        gates = self.start(t)
        gates += product
        z, i, f, o = self.split(gates)
        np.tanh(z, out=z)
        _sigmoid(gates[:, self.hidden :], product)
        c = np.multiply(f, self.previous_c(t), out=self.c[t])
        c += np.multiply(i, z, out=self.work[0])
        np.multiply(o, np.tanh(c, out=self.work[0]), out=h)

    def backward(
        self,
        t: int,
        previous_h: HostArray,
        clip: float,
        d_gates: HostArray,
        d_product: HostArray,
        *states: HostArray,
    ) -> None:
        dh, dc = states
        gates, previous_c = self.layer.kept[t], self.previous_c(t)
        z, i, f, o = self.split(gates)
        dz, di, df, do = self.split(d_gates)
        # Under a mask or a reset, c[t] may not be the cell's own result.
        c = self.c[t] if self.layer.mask is None and self.layer.reset is None else i * z + f * previous_c
        tanh_c, work = np.tanh(c, out=self.work[0]), self.work[1]
        np.multiply(dh, tanh_c, out=do)
        # dc += dh o (1 - tanh²c)
        np.subtract(1, np.square(tanh_c, out=work), out=work)
        work *= dh
        dc += np.multiply(work, o, out=work)
        np.multiply(dc, i, out=dz)
        np.multiply(dc, z, out=di)
        np.multiply(dc, previous_c, out=df)
        # The slope is (1 - g)(1 + g) for tanh and (1 - g) g for sigmoid.
        d_gates *= np.subtract(1, gates, out=self.slopes)
        d_gates *= np.add(gates, self.is_z, out=self.slopes)
        _clip(d_gates, clip)
        dc *= f
        dh.fill(0)


class Gru(_Cell):
    """r, z = sigmoid;  n = tanh(x_n + r u), where u is n's part of h @ R;  h = (1 - z) n + z h_prev"""

    def forward(self, t: int, product: HostArray, previous_h: HostArray, h: HostArray) -> None:
        gates = self.start(t)
        if self.layer.recurrent_bias is not None:
            product += self.layer.recurrent_bias
        both = gates[:, : 2 * self.hidden]
        both += product[:, : 2 * self.hidden]
        r, z, n, u = self.split(self.layer.kept[t])
        u[...] = self.split(product)[2]
        _sigmoid(both, product)
        np.tanh(n + r * u, out=n)
        np.add(n, z * (previous_h - n), out=h)

    def backward(
        self,
        t: int,
        previous_h: HostArray,
        clip: float,
        d_gates: HostArray,
        d_product: HostArray,
        *states: HostArray,
    ) -> None:
        (dh,) = states
        r, z, n, u = self.split(self.layer.kept[t])
        dr, dz, dn = self.split(d_gates)
        np.multiply(dh * (1 - z), 1 - n * n, out=dn)
        _clip(dn, clip)
        np.multiply(dh * (previous_h - n), z * (1 - z), out=dz)
        np.multiply(dn * u, r * (1 - r), out=dr)
        _clip(d_gates, clip)
        d_product[...] = d_gates
        d_product[:, 2 * self.hidden :] *= r
        dh *= z


class Rnn(_Cell):
    """h = tanh(x @ W + h_prev @ R + b)"""

    def forward(self, t: int, product: HostArray, previous_h: HostArray, h: HostArray) -> None:
        gates = self.start(t)
        gates += product
        h[...] = np.tanh(gates, out=gates)

    def backward(
        self,
        t: int,
        previous_h: HostArray,
        clip: float,
        d_gates: HostArray,
        d_product: HostArray,
        *states: HostArray,
    ) -> None:
        (dh,) = states
        np.multiply(dh, 1 - np.square(self.layer.kept[t]), out=d_gates)
        _clip(d_gates, clip)
        dh.fill(0)


CELLS: dict[str, type[_Cell]] = {"lstm": Lstm, "gru": Gru, "rnn": Rnn}
