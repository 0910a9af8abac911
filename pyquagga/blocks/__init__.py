"""The layers that graphs are made of.

A block's `fprop` computes its outputs and announces them; its `bprop` adds to the gradients of its
inputs. An output has a gradient if some differentiable input has.
"""

from pyquagga.blocks._arithmetic import AddBlock, MultiplyBlock
from pyquagga.blocks._attention import AttentionBlock
from pyquagga.blocks._cells import GruBlock, InputlessLstmBlock, LstmBlock, RnnBlock
from pyquagga.blocks._composite import CompositeBlock
from pyquagga.blocks._concatenation import (
    HorizontalStackBlock,
    SequentialHorizontalStackBlock,
    VerticalStackBlock,
)
from pyquagga.blocks._convolution import ConvolutionBlock, LocallyConnectedBlock, TransposedConvolutionBlock
from pyquagga.blocks._crf import CrfBlock, CrfDecodingBlock
from pyquagga.blocks._data import DataBlock
from pyquagga.blocks._dot import DotBlock
from pyquagga.blocks._dropout import DropoutBlock
from pyquagga.blocks._elementwise_criteria import (
    HingeBlock,
    KlDivBlock,
    L1CostBlock,
    SmoothL1Block,
    SoftMarginBlock,
    SseBlock,
)
from pyquagga.blocks._euclidean import EuclideanBlock
from pyquagga.blocks._gradient_control import (
    GradientClipBlock,
    GradientReversalBlock,
    L2RegularizationBlock,
    NoGradientBlock,
)
from pyquagga.blocks._label_criteria import MultiLabelMarginBlock, NllBlock
from pyquagga.blocks._max_pooling import (
    AdaptiveMaxPoolingBlock,
    FractionalMaxPoolingBlock,
    MaxPoolingBlock,
    MaxUnpoolingBlock,
)
from pyquagga.blocks._mean_pooling import MeanPoolingBlock
from pyquagga.blocks._noise import GaussianNoiseBlock
from pyquagga.blocks._nonlinearity import NonlinearityBlock
from pyquagga.blocks._normalization import BatchNormBlock, LayerNormBlock, LocalResponseNormBlock
from pyquagga.blocks._padding import PaddingBlock
from pyquagga.blocks._parameters import ParameterContainer
from pyquagga.blocks._repeat import RepeatBlock
from pyquagga.blocks._resampling import LpPoolingBlock, SubsamplingBlock, UpsamplingBlock
from pyquagga.blocks._reshape import ReshapeBlock
from pyquagga.blocks._scaling import PReluBlock, ScaleBlock
from pyquagga.blocks._scheduled_sampling import ScheduledSamplingBlock
from pyquagga.blocks._second_order.block import GradientBlock
from pyquagga.blocks._sequence_pooling import (
    LastSelectorBlock,
    SequentialMaxPoolingBlock,
    SequentialMeanPoolingBlock,
    SequentialSumPoolingBlock,
)
from pyquagga.blocks._sequencer import SequencerBlock
from pyquagga.blocks._sigmoid_ce import SigmoidCeBlock
from pyquagga.blocks._slicing import ColSlicingBlock, RowSlicingBlock
from pyquagga.blocks._softmax import ArgmaxBlock, SoftmaxBlock
from pyquagga.blocks._softmax_ce import SoftmaxCeBlock
from pyquagga.blocks._sparse_dot import SparseDotBlock

__all__ = [
    "AdaptiveMaxPoolingBlock",
    "AddBlock",
    "ArgmaxBlock",
    "AttentionBlock",
    "BatchNormBlock",
    "ColSlicingBlock",
    "CompositeBlock",
    "ConvolutionBlock",
    "CrfBlock",
    "CrfDecodingBlock",
    "DataBlock",
    "DotBlock",
    "DropoutBlock",
    "EuclideanBlock",
    "FractionalMaxPoolingBlock",
    "GaussianNoiseBlock",
    "GradientBlock",
    "GradientClipBlock",
    "GradientReversalBlock",
    "GruBlock",
    "HingeBlock",
    "HorizontalStackBlock",
    "InputlessLstmBlock",
    "KlDivBlock",
    "L1CostBlock",
    "L2RegularizationBlock",
    "LastSelectorBlock",
    "LayerNormBlock",
    "LocalResponseNormBlock",
    "LocallyConnectedBlock",
    "LpPoolingBlock",
    "LstmBlock",
    "MaxPoolingBlock",
    "MaxUnpoolingBlock",
    "MeanPoolingBlock",
    "MultiLabelMarginBlock",
    "MultiplyBlock",
    "NllBlock",
    "NoGradientBlock",
    "NonlinearityBlock",
    "PReluBlock",
    "PaddingBlock",
    "ParameterContainer",
    "RepeatBlock",
    "ReshapeBlock",
    "RnnBlock",
    "RowSlicingBlock",
    "ScaleBlock",
    "ScheduledSamplingBlock",
    "SequencerBlock",
    "SequentialHorizontalStackBlock",
    "SequentialMaxPoolingBlock",
    "SequentialMeanPoolingBlock",
    "SequentialSumPoolingBlock",
    "SigmoidCeBlock",
    "SmoothL1Block",
    "SoftMarginBlock",
    "SoftmaxBlock",
    "SoftmaxCeBlock",
    "SparseDotBlock",
    "SseBlock",
    "SubsamplingBlock",
    "TransposedConvolutionBlock",
    "UpsamplingBlock",
    "VerticalStackBlock",
]
