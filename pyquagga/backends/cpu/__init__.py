"""The primitives in numpy."""

from pyquagga.backends.cpu.attention import attention_softmax, attention_softmax_backward
from pyquagga.backends.cpu.beam import beam_step
from pyquagga.backends.cpu.compiled import compiled_path, run_compiled
from pyquagga.backends.cpu.convolution import convolve, filter_gradient, fold, repack, unfold
from pyquagga.backends.cpu.crf import crf_backward, crf_forward, crf_viterbi
from pyquagga.backends.cpu.ctc import ctc_backward, ctc_forward
from pyquagga.backends.cpu.distance import distance
from pyquagga.backends.cpu.elementwise import elementwise
from pyquagga.backends.cpu.fused_attention import fused_attention, fused_attention_backward
from pyquagga.backends.cpu.gemm import gemm, operand_format
from pyquagga.backends.cpu.graph import make_graph
from pyquagga.backends.cpu.indexing import (
    add_to_steps,
    clear_rows,
    count_up,
    gather_rows,
    scatter_add_rows,
    stack_steps,
)
from pyquagga.backends.cpu.labels import multilabel_margin, nll_backward, nll_forward
from pyquagga.backends.cpu.maximum import maximum
from pyquagga.backends.cpu.memory import allocate, copy_across, download, upload, view
from pyquagga.backends.cpu.normalization import normalize, normalize_backward
from pyquagga.backends.cpu.optimizer import sum_of_squares, update
from pyquagga.backends.cpu.pointwise import pointwise, pointwise_sum
from pyquagga.backends.cpu.pooling import pool, pool_backward
from pyquagga.backends.cpu.random import draw, dropout, sample_rows
from pyquagga.backends.cpu.recurrence import recurrence_backward, recurrence_forward, recurrence_path
from pyquagga.backends.cpu.reduce import reduce_sum
from pyquagga.backends.cpu.reduce_axes import reduce_axes
from pyquagga.backends.cpu.response_norm import response_norm, response_norm_backward
from pyquagga.backends.cpu.softmax import (
    classify,
    softmax,
    softmax_backward,
    softmax_ce_backward,
    softmax_ce_forward,
)
from pyquagga.backends.cpu.ufunc import ufunc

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
