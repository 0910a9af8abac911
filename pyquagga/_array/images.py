"""Windows that slide over a batch of images (N, C, H, W)."""

from __future__ import annotations

from pyquagga._base import dtypes, settings
from pyquagga._base.layout import Layout
from pyquagga._ops.convolution import Convolution
from pyquagga.backends._arguments import Sliding
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.derivation import array_function
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._numpy.axes import Integers, integers


@array_function
def extract_patches(m: Operand, size: Integers, step: Integers | None = None, mode: str = "valid") -> Matrix:
    """Return each window of each channel as a row: (N * C * oH * oW, kH * kW).

    Args:
        m: The images, (N, C, H, W).
        size: The window, (kH, kW).
        step: The distance between windows. By default they just touch.
        mode: In 'valid' the windows must end where the image does, whereas 'ignore_borders' drops what is
            left over. In 'wrap_centered', windows of odd size are centred on the multiples of `step`, and
            wrap around.
    """
    images = _images("m", m)
    settings.one_of("mode", mode, ("valid", "ignore_borders", "wrap_centered"))
    sizes = _pair("size", size)
    steps = sizes if step is None else _pair("step", step)
    axes = list(zip(images.shape[2:], sizes, steps, strict=True))
    if mode == "valid" and any(n < k or (n - k) % s for n, k, s in axes):
        raise ValueError(
            f"windows of size {sizes} and step {steps} do not tile images of {images.shape[2:]}; "
            "mode='ignore_borders' drops the rest"
        )
    if mode == "wrap_centered":
        if not all(k % 2 for k in sizes):
            raise ValueError(f"centred windows need an odd size, not {sizes}")
        counts = [-(-n // s) for n, _, s in axes]
        for axis, (count, k, s) in enumerate(zip(counts, sizes, steps, strict=True), 2):
            images = _wrapped(images, axis, -(k // 2), (count - 1) * s + k if count else 0)
    else:
        counts = [max((n - k) // s + 1, 0) for n, k, s in axes]
    offset, (N, C, _, _), (*outer, down, across) = images._layout()
    windows = Layout(
        offset, (N, C, *counts, *sizes), (*outer, steps[0] * down, steps[1] * across, down, across)
    )
    return images._viewed_as(windows).copy().reshape(-1, sizes[0] * sizes[1])


@array_function
def convolve2d(img: Operand, kern: Operand, mode: str = "valid", stride: Integers = 1) -> Matrix:
    """The true convolution, which flips the kernel, of img (N, C, H, W) with kern (O, C, kH, kW).

    At stride 1 a length n becomes ``n - k + 1``, or ``n + k - 1`` in mode 'full'.
    """
    images, kernels = _images("img", img), _images("kern", kern)
    images._require("img", *dtypes.FLOATS)
    kernels._require("kern", images.dtype)
    is_full = settings.one_of("mode", mode, ("valid", "full")) == "full"
    steps, context = _pair("stride", stride), images._context_for(None, kernels)
    (N, C, *lengths), (outputs, channels, *sizes) = images.shape, kernels.shape
    padding = tuple(k - 1 if is_full else 0 for k in sizes)
    counts = [(n + 2 * p - k) // s + 1 for n, p, k, s in zip(lengths, padding, sizes, steps, strict=True)]
    if channels != C or min(*lengths, *kernels.shape, *counts) < 1:
        raise ValueError(
            f"img of shape {images.shape} has no {mode!r} convolution with kern of shape {kernels.shape}"
        )

    result = images._new((N, outputs, *counts))
    x, flipped, y = (each.transpose(0, 2, 3, 1) for each in (images, kernels[..., ::-1, ::-1], result))
    work = Convolution(context, "fp32", Sliding(steps, padding, (1, 1)), flipped, x, y)
    for tile in work.tiles:
        work.to_grid(tile, work.windows(tile, x), y, None, 0.0)
    return result


def _images(role: str, operand: Operand) -> Matrix:
    matrix = matrix_of(operand)
    if matrix.ndim != 4:
        raise ValueError(f"{role} must have four axes, not shape {matrix.shape}")
    return matrix


def _pair(role: str, given: Integers) -> tuple[int, ...]:
    values = integers(given)
    if len(values) not in (1, 2) or min(values) < 1:
        raise ValueError(f"{role} must be a positive integer or a pair of them, not {given!r}")
    return values[0], values[-1]


def _wrapped(x: Matrix, axis: int, start: int, length: int) -> Matrix:
    """`length` elements from `start` on, along an axis that repeats without end in both directions."""
    result, before = x._new((*x.shape[:axis], length, *x.shape[axis + 1 :])), (slice(None),) * axis
    done = 0
    while done < length:
        first = (start + done) % x.shape[axis]
        count = min(x.shape[axis] - first, length - done)
        result[(*before, slice(done, done + count))] = x[(*before, slice(first, first + count))]
        done += count
    return result
