"""The kernel library's interface: ``cuda_src/kernels.h`` in ctypes. A test keeps the two alike."""

from __future__ import annotations

import functools
from ctypes import POINTER, Structure, c_double, c_int, c_int32, c_int64, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from pyquagga import cudart
from pyquagga._native.recording import note_call
from pyquagga.cuda import _library

MAX_AXES = 8
MAX_INPUTS = 3
MAX_PRODUCTS = 4
MAX_GATES = 8


class Status(IntEnum):
    NEEDS_SCRATCH = -1


class DType(IntEnum):
    FLOAT32, FLOAT64, BFLOAT16, INT32, INT64, BOOL = range(6)


class Operation(IntEnum):
    COPY, ADD, SUBTRACT, MULTIPLY, CLIP, SELECT, WEIGH, MIX, LESS, MATCH = range(10)
    TANH, TANH_BACKWARD, SIGMOID, SIGMOID_BACKWARD, RELU, RELU_BACKWARD = range(10, 16)
    RATIO, OVER_ROOT = range(16, 18)


class Ufunc(IntEnum):
    UFUNC_COPY, UFUNC_NEGATIVE, UFUNC_ABSOLUTE, UFUNC_SIGN, UFUNC_SQUARE = range(5)
    UFUNC_INVERT, UFUNC_FLOOR, UFUNC_CEIL, UFUNC_SQRT, UFUNC_EXP = range(5, 10)
    UFUNC_EXPM1, UFUNC_LOG, UFUNC_LOG1P, UFUNC_TANH = range(10, 14)
    UFUNC_ADD, UFUNC_SUBTRACT, UFUNC_MULTIPLY, UFUNC_DIVIDE, UFUNC_MAXIMUM = range(14, 19)
    UFUNC_MINIMUM, UFUNC_BITWISE_AND, UFUNC_BITWISE_OR, UFUNC_BITWISE_XOR = range(19, 23)
    UFUNC_POWER, UFUNC_FLOOR_DIVIDE, UFUNC_REMAINDER, UFUNC_SIN, UFUNC_COS = range(23, 28)
    UFUNC_EQUAL, UFUNC_NOT_EQUAL, UFUNC_LESS, UFUNC_LESS_EQUAL = range(28, 32)
    UFUNC_GREATER, UFUNC_GREATER_EQUAL, UFUNC_ISNAN = range(32, 35)


class Reduction(IntEnum):
    REDUCE_SUM, REDUCE_PROD, REDUCE_MAX, REDUCE_MIN = range(4)


class Distribution(IntEnum):
    UNIFORM, NORMAL = range(2)


class Function(IntEnum):
    IDENTITY, LOGSIGMOID, HARDTANH, THRESHOLD, LEAKY_RELU, ELU, SOFTPLUS, SOFTSHRINK = range(8)
    ABS, SQUARE, SQRT, PRELU, SQUARED_ERROR, SMOOTH_L1, SOFT_MARGIN, HINGE, KL_DIV, BINARY_CE = range(8, 18)


class Quantity(IntEnum):
    VALUE, BY_X, BY_Y, BY_SCALE, BY_X_TWICE = range(5)


class PoolingWindows(IntEnum):
    SLIDING_WINDOWS, ADAPTIVE_WINDOWS, FRACTIONAL_WINDOWS = range(3)


class PoolingRule(IntEnum):
    POOL_MAX, POOL_CHOSEN, POOL_SUM, POOL_MEAN, POOL_PADDED_MEAN, POOL_NORM = range(6)


class NormalizedOver(IntEnum):
    OVER_BATCH, OVER_HISTORY, OVER_CHANNELS = range(3)


class Optimizer(IntEnum):
    DESCENT, NESTEROV, ADAM = range(3)


class CellKind(IntEnum):
    LSTM, GRU, RNN = range(3)


class Format(IntEnum):
    FORMAT_FLOAT16, FORMAT_BFLOAT16, FORMAT_TF32, FORMAT_FLOAT32, FORMAT_SCALED_FLOAT16 = range(5)


def _fields(**groups: Any) -> list[tuple[str, Any]]:
    return list(groups.items())


def _integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_int32) for name in names]


def _views(*names: str) -> list[tuple[str, Any]]:
    return [(name, View) for name in names]


class View(Structure):
    _fields_ = _fields(
        data=c_void_p, dtype=c_int32, rank=c_int32, shape=c_int64 * MAX_AXES, strides=c_int64 * MAX_AXES
    )


class Scratch(Structure):
    _fields_ = _fields(data=c_void_p, nbytes=c_int64)


class BadIndex(Structure):
    _fields_ = _fields(index=c_int64, bound=c_int64, raised=c_int32)


class Dropout(Structure):
    _fields_ = _fields(draws=c_void_p, key=c_uint64, threshold=c_uint64)


class Elementwise(Structure):
    _fields_ = _fields(
        operation=c_int32,
        alpha=c_double,
        beta=c_double,
        p=c_double,
        q=c_double,
        out=View,
        inputs=View * MAX_INPUTS,
        dropout=Dropout,
    )


class Tensor(Structure):
    _fields_ = _fields(parameter=c_void_p, gradient=c_void_p, m=c_void_p, v=c_void_p, size=c_int64)


class Sliding(Structure):
    _fields_ = _fields(stride=c_int64 * 3, padding=c_int64 * 3, dilation=c_int64 * 3)


class Pooling(Structure):
    _fields_ = _fields(
        rule=c_int32,
        windows=c_int32,
        power=c_double,
        size=c_int64 * 3,
        stride=c_int64 * 3,
        padding=c_int64 * 3,
        samples=View,
    )


class Normalization(Structure):
    _fields_ = _fields(over=c_int32, epsilon=c_double, momentum=c_double) + _views(
        "x", "W", "b", "statistics", "running_mean", "running_var"
    )


class UpdateRule(Structure):
    _fields_ = _fields(
        optimizer=c_int32,
        epsilon_inside_root=c_int32,
        clip_norm=c_double,
        beta1=c_double,
        beta2=c_double,
        epsilon=c_double,
        weight_decay=c_double,
    )


class Recurrence(Structure):
    _fields_ = _fields(cell=c_int32, reverse=c_int32, places=c_int32 * 4) + _views(
        "R", "bias", "recurrent_bias", "mask", "initial_h", "initial_c", "inputs", "kept", "h", "c",
        "history", "reset", "restart_h", "restart_c",
    )  # fmt: skip


class RecurrenceGradients(Structure):
    _fields_ = _fields(clip=c_double) + _views(
        "h", "c", "inputs", "products", "initial_h", "initial_c", "restart_h", "restart_c"
    )


class Beams(Structure):
    _fields_ = _views(
        "log_probs", "prompts", "drawn", "limits", "steps", "places", "totals", "tokens", "parents",
        "all_totals", "all_tokens", "all_parents",
    )  # fmt: skip


class Plan(Structure):
    _fields_ = _integers(
        "forward", "format", "units", "elements", "fixed_blocks", "cluster", "register_tiles", "blocks",
        "groups", "shared_bytes", "shared_limit",
    )  # fmt: skip


class PipelinePlan(Structure):
    _fields_ = _integers("blocks", "rows", "tiles", "groups", "resident_chunks", "stages", "shared_limit")


class Launch(Structure):
    _fields_ = _integers("steps", "batch", "width", "rows", "partial_sums", "barriers") + _fields(
        tiles=c_int32 * MAX_PRODUCTS,
        shared_weights=c_int32 * MAX_PRODUCTS,
        weights=c_void_p * MAX_PRODUCTS,
        exchange=c_void_p,
        row_sums=c_void_p,
        accumulated=c_void_p,
    )


_stream = _address = c_void_p
_view, _scratch, _report, _tensors = POINTER(View), POINTER(Scratch), POINTER(BadIndex), POINTER(Tensor)
_layer, _gradients = POINTER(Recurrence), POINTER(RecurrenceGradients)
_int_result = POINTER(c_int32)

# fmt: off
PROTOTYPES: dict[str, list[Any]] = {
    "quagga_elementwise": [_stream, POINTER(Elementwise), c_int32],
    "quagga_ufunc": [_stream, c_int32, c_int32, _view, _view, _view, _address],
    "quagga_reduce_axes": [_stream, _scratch, c_int32, _view, _view],
    "quagga_draw": [_stream, _view, c_int32, c_uint64, _address, c_double, c_double, c_double],
    "quagga_sample_rows": [_stream, _view, _view, c_uint64, _address, c_double, c_int64, c_double, _address],
    "quagga_reduce_sum": [_stream, _scratch, _view, _view, _view, c_double],
    "quagga_repack": [_stream, _view, _view, _view, c_double],
    "quagga_unfold": [_stream, _view, _view, POINTER(Sliding)],
    "quagga_fold": [_stream, _view, _view, POINTER(Sliding)],
    "quagga_convolve": [_stream, *[_view] * 4, POINTER(Sliding), c_double],
    "quagga_filter_gradient": [_stream, *[_view] * 3, POINTER(Sliding)],
    "quagga_maximum": [_stream, _view, _view, _view, _view],
    "quagga_count_up": [_stream, _view],
    "quagga_pool": [_stream, POINTER(Pooling), *[_view] * 3, c_double],
    "quagga_pool_backward": [_stream, POINTER(Pooling), *[_view] * 5, c_double],
    "quagga_normalize": [_stream, _scratch, POINTER(Normalization), _view],
    "quagga_normalize_backward": [_stream, _scratch, POINTER(Normalization), *[_view] * 4, *[c_double] * 3],
    "quagga_response_norm": [_stream, *[_view] * 3, c_int64, *[c_double] * 3],
    "quagga_response_norm_backward": [_stream, *[_view] * 5, c_int64, *[c_double] * 3],
    "quagga_gather_rows": [_stream, _view, _view, _view, _report],
    "quagga_scatter_add_rows": [_stream, _scratch, _view, _view, _view, c_double, _report],
    "quagga_clear_rows": [_stream, _view, _view, _report],
    "quagga_stack_steps": [_stream, _view, _view],
    "quagga_add_to_steps": [_stream, _view, _view],
    "quagga_softmax": [_stream, _view, _view, c_int32],
    "quagga_softmax_backward": [_stream, _view, _view, _view, c_int32, c_double],
    "quagga_softmax_ce_forward": [_stream, _view, _view, _view, _view, c_double, _report],
    "quagga_softmax_ce_backward": [_stream, *[_view] * 4, c_double, _address, c_double, c_double, _report],
    "quagga_classify": [_stream, *[_view] * 6, _report],
    "quagga_crf_forward": [_stream, _scratch, *[_view] * 7, _report],
    "quagga_crf_backward": [_stream, _scratch, *[_view] * 7, _address, c_double, _report],
    "quagga_crf_viterbi": [_stream, _scratch, *[_view] * 5],
    "quagga_ctc_forward": [_stream, _scratch, *[_view] * 8, _report],
    "quagga_ctc_backward": [_stream, _scratch, *[_view] * 8, _address, c_double, _report],
    "quagga_attention_softmax": [_stream, *[_view] * 3, c_int32],
    "quagga_attention_softmax_backward": [_stream, *[_view] * 3],
    "quagga_fused_attention": [_stream, *[_view] * 7, c_int32],
    "quagga_fused_attention_backward": [_stream, *[_view] * 12, c_int32, *[c_double] * 3],
    "quagga_beam_step": [_stream, POINTER(Beams)],
    "quagga_pointwise": [_stream, c_int32, c_int32, *[_view] * 4, *[c_double] * 4, c_uint64, _address],
    "quagga_pointwise_sum": [_stream, _scratch, c_int32, *[_view] * 4, *[c_double] * 3],
    "quagga_nll_forward": [_stream, *[_view] * 6, _report],
    "quagga_nll_backward": [_stream, _view, _view, _view, c_double, _report],
    "quagga_multilabel_margin": [_stream, _scratch, *[_view] * 5, _report],
    "quagga_distance": [_stream, c_int32, *[_view] * 5, c_double],
    "quagga_sum_of_squares": [_stream, _scratch, _address, _tensors, c_int32, c_int32],
    "quagga_update": [
        _stream, _scratch, POINTER(UpdateRule), _tensors, c_int32, c_int32, *[_address] * 4, _report,
    ],
    "quagga_split_gemm_blocks": [_int_result],
    "quagga_split_gemm": [_stream, *[_view] * 3, c_int32, c_int32, c_double, c_double, c_int32],
    "quagga_scale_to_float16": [_stream, _address, c_int64, _address, _view, c_int32],
    "quagga_unscale": [_stream, _view, _view, _address, _address, c_double, c_double],
    "quagga_step_forward": [_stream, _layer, c_int32, _view],
    "quagga_step_backward": [_stream, _layer, _gradients, c_int32, _view],
    "quagga_pack_weights": [_stream, POINTER(Plan), c_int32, _view, c_int32, _address, _address, c_int64],
    "quagga_add_accumulated": [_stream, _view, POINTER(c_double), _view, POINTER(c_int32), c_int32, c_int32],
    "quagga_resident_clusters": [c_int32, c_int32, _int_result],
    "quagga_has_pipelined": [_int_result],
    "quagga_pipelined": [_stream, _scratch, POINTER(PipelinePlan), _layer, _gradients, _view, _int_result],
    "quagga_persistent": [_stream, POINTER(Plan), POINTER(Launch), _layer, _gradients],
}
# fmt: on


@functools.cache
def _function(name: str) -> Any:
    function = getattr(_library.load(), f"quagga_{name}")
    function.argtypes, function.restype = PROTOTYPES[f"quagga_{name}"], c_int
    function.errcheck = note_call
    return function


def call(name: str, *arguments: Any) -> bool:
    """Call ``quagga_<name>``. False means that it launched nothing, for want of scratch memory."""
    status = _function(name)(*arguments)
    if status > 0:
        raise cudart.CudaError(
            status, f"the {name} kernel could not be launched: {_library.error_string(status)}"
        )
    return bool(status != Status.NEEDS_SCRATCH)
