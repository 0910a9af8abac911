"""The layers that graphs are made of.

A block's `fprop` computes its outputs and announces them; its `bprop` adds to the gradients of its
inputs. An output has a gradient if some differentiable input has.
"""

from pyquagga.blocks._arithmetic import AddBlock, MultiplyBlock
from pyquagga.blocks._composite import CompositeBlock
from pyquagga.blocks._concatenation import (
    HorizontalStackBlock,
    SequentialHorizontalStackBlock,
    VerticalStackBlock,
)
from pyquagga.blocks._dot import DotBlock
from pyquagga.blocks._dropout import DropoutBlock
from pyquagga.blocks._nonlinearity import NonlinearityBlock
from pyquagga.blocks._parameters import ParameterContainer
from pyquagga.blocks._recurrent import GruBlock, LstmBlock, RnnBlock
from pyquagga.blocks._repeat import RepeatBlock
from pyquagga.blocks._row_slicing import RowSlicingBlock
from pyquagga.blocks._sequencer import SequencerBlock
from pyquagga.blocks._softmax_ce import SoftmaxCeBlock

__all__ = [
    "AddBlock",
    "CompositeBlock",
    "DotBlock",
    "DropoutBlock",
    "GruBlock",
    "HorizontalStackBlock",
    "LstmBlock",
    "MultiplyBlock",
    "NonlinearityBlock",
    "ParameterContainer",
    "RepeatBlock",
    "RnnBlock",
    "RowSlicingBlock",
    "SequencerBlock",
    "SequentialHorizontalStackBlock",
    "SoftmaxCeBlock",
    "VerticalStackBlock",
]
