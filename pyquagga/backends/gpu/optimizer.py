"""Parameter updates."""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga.backends._arguments import UpdateRule
from pyquagga.backends.gpu.memory import DTYPES, DeviceArray, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import Tensor
from pyquagga.cuda._stream import Stream


def sum_of_squares(stream: Stream, out: DeviceArray, arrays: Sequence[DeviceArray]) -> None:
    table = (Tensor * len(arrays))(*(Tensor(gradient=array.address, size=array.size) for array in arrays))
    dtype = DTYPES[arrays[0].dtype if arrays else "float"]
    call_with_scratch("sum_of_squares", stream, out.address, table, len(table), dtype)


def update(
    stream: Stream,
    rule: UpdateRule,
    tensors: Sequence[tuple[DeviceArray, DeviceArray, DeviceArray | None, DeviceArray | None]],
    settings: DeviceArray,
    steps: DeviceArray,
    applied_learning_rate: DeviceArray,
    squared_norm: DeviceArray,
) -> None:
    """As on the CPU, and nothing changes while a bad index waits to be reported."""
    c_rule = _kernels.UpdateRule(
        _kernels.Optimizer[rule.name.upper()],
        rule.epsilon_inside_root,
        rule.clip_norm or 0.0,
        rule.beta1,
        rule.beta2,
        rule.epsilon,
        rule.weight_decay,
    )
    rows = (Tensor(*(array and array.address for array in arrays), size=arrays[0].size) for arrays in tensors)
    table, dtype = (Tensor * len(tensors))(*rows), DTYPES[tensors[0][0].dtype if tensors else "float"]
    scalars = settings.address, steps.address, applied_learning_rate.address, squared_norm.address
    call_with_scratch("update", stream, c_rule, table, len(table), dtype, *scalars, stream.bad_index)
