"""Cases for the convolutions and for reshaping, whose formulas are sums over explicit indexes."""

import numpy as np

from pyquagga import blocks
from tests.support.reference import Value


def taps(windows, kernel, length, stride, padding, dilation=1):
    """[i, k, n] is whether tap k of window i lies on n."""
    i, k, n = np.ogrid[:windows, :kernel, :length]
    return (i * stride + k * dilation - padding == n).astype(float)


def einsum(subscripts, x, W, *constants):
    operands, y = subscripts.split("->")
    of_x, of_W, *rest = operands.split(",")

    def contract(first, second, result, *arrays):
        return np.einsum(f"{','.join([first, second, *rest])}->{result}", *arrays, *constants, optimize=True)

    return Value(
        contract(of_x, of_W, y, x.array, W.array),
        (x, lambda g: contract(y, of_W, of_x, g, W.array)),
        (W, lambda g: contract(y, of_x, of_W, g, x.array)),
    )


def plain(rig):
    """Over time, so that its length changes too."""
    W, b, x = rig.matrix("W", 3, 2, 2), rig.matrix("b", 3), rig.matrix("x", rig.B, rig.T, 2)
    block = blocks.ConvolutionBlock(W, b, x, stride=2, padding=1, dilation=2, channels_last=True)

    def formula(v):
        T = v["x"].shape[1]
        return {"y": einsum("btc,ock,ikt->bio", v["x"], v["W"], taps((T + 1) // 2, 2, T, 2, 1, 2)) + v["b"]}

    return rig.expect([block], formula, y=block.output)


def transposed(rig):
    W, b, x = rig.matrix("W", 2, 3, 3), rig.matrix("b", 3), rig.matrix("x", rig.B, 2, rig.T)
    block = blocks.TransposedConvolutionBlock(W, b, x, stride=2, padding=1, output_padding=1)

    def formula(v):
        T = v["x"].shape[2]
        return {"y": einsum("bct,cok,tki->boi", v["x"], v["W"], taps(T, 3, 2 * T, 2, 1)) + v["b"][:, None]}

    return rig.expect([block], formula, y=block.output)


def local(rig):
    W, b, x = rig.matrix("W", 2, 3, 4, 2, 2, 3), rig.matrix("b", 4, 2, 3), rig.matrix("x", rig.B, 2, 3, 5)
    block = blocks.LocallyConnectedBlock(W, b, x, stride=(1, 2), padding=(0, 1))
    down, across = taps(2, 2, 3, 1, 0), taps(3, 3, 5, 2, 1)
    return rig.expect(
        [block],
        lambda v: {"y": einsum("bchw,ijockl,ikh,jlw->boij", v["x"], v["W"], down, across) + v["b"]},
        y=block.output,
    )


def reshape(rig):
    block = blocks.ReshapeBlock(rig.matrix("x", rig.T, rig.B, 6), (2, -1, 3))

    def formula(v):
        x = v["x"]
        return {"y": Value(x.array.reshape(2, x.array.size // 6, 3), (x, lambda g: g.reshape(x.shape)))}

    return rig.expect([block], formula, y=block.output)
