"""The tagger's and the classifier's networks."""

from pyquagga.network import (
    Concat,
    Crf,
    Dense,
    Dropout,
    Embedding,
    Label,
    Lstm,
    Network,
    Option,
    Pool,
    SigmoidCe,
    SoftmaxCe,
    Tokens,
    Vector,
)
from pyquagga.network._core.builder import normal
from pyquagga.text._labelling.features import FEATURES_PER_WORD

SPELLING_WIDTH = 64
TRANSITIONS = "loss.transitions"  # the CRF's parameter


class Encoder(Network):
    word_types, feature_types, classes = Option(), Option(), Option()
    embed, hidden, layers, dropout = Option(), Option(), Option(), Option()

    words = Tokens(word_types)
    spelling = Tokens(feature_types, width=FEATURES_PER_WORD)
    # Small at first, so that the few updates that a rare word gets outweigh its random start.
    word_vectors = Embedding(words, embed, init=normal(0.1))
    spelling_vectors = Embedding(spelling, SPELLING_WIDTH, init=normal(0.05))
    embedded = Dropout(Concat(word_vectors, spelling_vectors), dropout)
    lstm = Lstm(embedded, hidden, layers=layers, bidirectional=True, dropout=dropout)


class Tagging(Encoder):
    labels = Tokens(Encoder.classes)
    scores = Dense(Encoder.lstm, Encoder.classes)
    loss = SoftmaxCe(scores, labels)


class CrfTagging(Tagging):
    loss = Crf(Tagging.scores, Tagging.labels)


class Classifying(Encoder):
    class_weights = Option(None)
    labels = Label(Encoder.classes)
    pooled = Concat(Pool(Encoder.lstm, "max"), Pool(Encoder.lstm, "mean"))
    scores = Dense(pooled, Encoder.classes)
    loss = SoftmaxCe(scores, labels, weight=class_weights)


class MultiLabelClassifying(Classifying):
    labels = Vector(Encoder.classes)
    loss = SigmoidCe(Classifying.scores, labels, pos_weight=Classifying.class_weights)
