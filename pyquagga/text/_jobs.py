"""The ready-made jobs. Training, loading and the command line know them only from here."""

from pyquagga.text._labelling.classifier import Classifier
from pyquagga.text._labelling.tagger import Tagger
from pyquagga.text._lm.model import LanguageModel
from pyquagga.text._model import TextModel
from pyquagga.text._seq2seq.model import Seq2Seq

# By the name that `train` takes, and that a folder records.
JOBS: dict[str, type[TextModel]] = {
    "lm": LanguageModel,
    "tagger": Tagger,
    "classifier": Classifier,
    "seq2seq": Seq2Seq,
}
