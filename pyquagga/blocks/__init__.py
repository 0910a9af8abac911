"""The layers that graphs are made of.

A block's `fprop` computes its outputs and announces them; its `bprop` adds to the gradients of its
inputs. An output has a gradient if some differentiable input has.
"""

from pyquagga.blocks._core.composite import CompositeBlock
from pyquagga.blocks._core.gradient_control import (
    GradientClipBlock,
    GradientReversalBlock,
    L2RegularizationBlock,
    NoGradientBlock,
)
from pyquagga.blocks._core.parameters import ParameterContainer
from pyquagga.blocks._data.block import DataBlock
from pyquagga.blocks._images.convolution import (
    ConvolutionBlock,
    LocallyConnectedBlock,
    TransposedConvolutionBlock,
)
from pyquagga.blocks._images.max_pooling import (
    AdaptiveMaxPoolingBlock,
    FractionalMaxPoolingBlock,
    MaxPoolingBlock,
    MaxUnpoolingBlock,
)
from pyquagga.blocks._images.mean_pooling import MeanPoolingBlock
from pyquagga.blocks._images.resampling import LpPoolingBlock, SubsamplingBlock, UpsamplingBlock
from pyquagga.blocks._layers.arithmetic import AddBlock, MultiplyBlock
from pyquagga.blocks._layers.concatenation import (
    HorizontalStackBlock,
    VerticalStackBlock,
)
from pyquagga.blocks._layers.dot import DotBlock
from pyquagga.blocks._layers.dropout import DropoutBlock
from pyquagga.blocks._layers.euclidean import EuclideanBlock
from pyquagga.blocks._layers.noise import GaussianNoiseBlock
from pyquagga.blocks._layers.nonlinearity import NonlinearityBlock
from pyquagga.blocks._layers.normalization import BatchNormBlock, LayerNormBlock, LocalResponseNormBlock
from pyquagga.blocks._layers.padding import PaddingBlock
from pyquagga.blocks._layers.repeat import RepeatBlock
from pyquagga.blocks._layers.reshape import ReshapeBlock
from pyquagga.blocks._layers.scaling import PReluBlock, ScaleBlock
from pyquagga.blocks._layers.scheduled_sampling import ScheduledSamplingBlock
from pyquagga.blocks._layers.slicing import ColSlicingBlock, RowSlicingBlock
from pyquagga.blocks._layers.softmax import ArgmaxBlock, SoftmaxBlock
from pyquagga.blocks._layers.sparse_dot import SparseDotBlock
from pyquagga.blocks._losses.crf import CrfBlock, CrfDecodingBlock
from pyquagga.blocks._losses.ctc import CtcBlock
from pyquagga.blocks._losses.elementwise import (
    HingeBlock,
    KlDivBlock,
    L1CostBlock,
    SmoothL1Block,
    SoftMarginBlock,
    SseBlock,
)
from pyquagga.blocks._losses.labels import MultiLabelMarginBlock, NllBlock
from pyquagga.blocks._losses.sigmoid_ce import SigmoidCeBlock
from pyquagga.blocks._losses.softmax_ce import SoftmaxCeBlock
from pyquagga.blocks._recurrent.cells import GruBlock, InputlessLstmBlock, LstmBlock, RnnBlock
from pyquagga.blocks._second_order.block import GradientBlock
from pyquagga.blocks._sequences.attention import AttentionBlock
from pyquagga.blocks._sequences.concatenation import SequentialHorizontalStackBlock
from pyquagga.blocks._sequences.convolution import SequentialConvolutionBlock
from pyquagga.blocks._sequences.dot_product_attention import DotProductAttentionBlock
from pyquagga.blocks._sequences.pooling import (
    LastSelectorBlock,
    SequentialMaxPoolingBlock,
    SequentialMeanPoolingBlock,
    SequentialSumPoolingBlock,
)
from pyquagga.blocks._sequences.sequencer import SequencerBlock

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
    "CtcBlock",
    "DataBlock",
    "DotBlock",
    "DotProductAttentionBlock",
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
    "SequentialConvolutionBlock",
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
