"""The primitives as CUDA kernels and cuBLAS calls. Their numpy twins state the contracts."""

from pyquagga.backends.gpu.attention import attention_softmax, attention_softmax_backward
from pyquagga.backends.gpu.beam import beam_step
from pyquagga.backends.gpu.compiled import compiled_path, run_compiled
from pyquagga.backends.gpu.convolution import convolve, filter_gradient, fold, repack, unfold
from pyquagga.backends.gpu.crf import crf_backward, crf_forward, crf_viterbi
from pyquagga.backends.gpu.ctc import ctc_backward, ctc_forward
from pyquagga.backends.gpu.distance import distance
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.fused_attention import fused_attention, fused_attention_backward
from pyquagga.backends.gpu.gemm import gemm, operand_format
from pyquagga.backends.gpu.graph import make_graph
from pyquagga.backends.gpu.indexing import (
    add_to_steps,
    clear_rows,
    count_up,
    gather_rows,
    scatter_add_rows,
    stack_steps,
)
from pyquagga.backends.gpu.labels import multilabel_margin, nll_backward, nll_forward
from pyquagga.backends.gpu.maximum import maximum
from pyquagga.backends.gpu.memory import allocate, copy_across, download, upload, view
from pyquagga.backends.gpu.normalization import normalize, normalize_backward
from pyquagga.backends.gpu.optimizer import sum_of_squares, update
from pyquagga.backends.gpu.pointwise import pointwise, pointwise_sum
from pyquagga.backends.gpu.pooling import pool, pool_backward
from pyquagga.backends.gpu.random import draw, dropout, sample_rows
from pyquagga.backends.gpu.recurrence import recurrence_backward, recurrence_forward, recurrence_path
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.backends.gpu.reduce_axes import reduce_axes
from pyquagga.backends.gpu.response_norm import response_norm, response_norm_backward
from pyquagga.backends.gpu.softmax import (
    classify,
    softmax,
    softmax_backward,
    softmax_ce_backward,
    softmax_ce_forward,
)
from pyquagga.backends.gpu.ufunc import ufunc

__all__ = [
    "add_to_steps",
    "allocate",
    "attention_softmax",
    "attention_softmax_backward",
    "beam_step",
    "classify",
    "clear_rows",
    "compiled_path",
    "convolve",
    "copy_across",
    "count_up",
    "crf_backward",
    "crf_forward",
    "crf_viterbi",
    "ctc_backward",
    "ctc_forward",
    "distance",
    "download",
    "draw",
    "dropout",
    "elementwise",
    "filter_gradient",
    "fold",
    "fused_attention",
    "fused_attention_backward",
    "gather_rows",
    "gemm",
    "make_graph",
    "maximum",
    "multilabel_margin",
    "nll_backward",
    "nll_forward",
    "normalize",
    "normalize_backward",
    "operand_format",
    "pointwise",
    "pointwise_sum",
    "pool",
    "pool_backward",
    "recurrence_backward",
    "recurrence_forward",
    "recurrence_path",
    "reduce_axes",
    "reduce_sum",
    "repack",
    "response_norm",
    "response_norm_backward",
    "run_compiled",
    "sample_rows",
    "scatter_add_rows",
    "softmax",
    "softmax_backward",
    "softmax_ce_backward",
    "softmax_ce_forward",
    "stack_steps",
    "sum_of_squares",
    "ufunc",
    "unfold",
    "update",
    "upload",
    "view",
]
