"""The command line's jobs from Python: from a file to a trained model in a folder."""

from pyquagga._readers.errors import InputError
from pyquagga.text._labelling.classifier import Classifier
from pyquagga.text._labelling.multi_label import MultiLabelClassifier
from pyquagga.text._labelling.predictions import Prediction, Span
from pyquagga.text._labelling.tagger import Tagger
from pyquagga.text._lm.model import LanguageModel
from pyquagga.text._loading import load
from pyquagga.text._seq2seq.model import Seq2Seq
from pyquagga.text._training import train

__all__ = [
    "Classifier",
    "InputError",
    "LanguageModel",
    "MultiLabelClassifier",
    "Prediction",
    "Seq2Seq",
    "Span",
    "Tagger",
    "load",
    "train",
]
