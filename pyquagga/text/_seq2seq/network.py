"""The sequence-to-sequence model's network."""

from pyquagga.network import (
    Attention,
    Concat,
    Dense,
    Dropout,
    Embedding,
    Lstm,
    Network,
    Option,
    SoftmaxCe,
    TeacherForcing,
    Tokens,
)
from pyquagga.network._core.builder import normal


class EncoderDecoder(Network):
    """Luong's attention without input feeding, so that training runs all the decoder's steps at once."""

    source_types, target_types = Option(), Option()
    embed, hidden, layers, dropout = Option(), Option(), Option(), Option()

    source, target = Tokens(source_types), Tokens(target_types)
    source_vectors = Embedding(source, embed, init=normal(0.3))
    encoder = Lstm(
        Dropout(source_vectors, dropout), hidden, layers=layers, bidirectional=True, dropout=dropout
    )
    previous = TeacherForcing(target)
    target_vectors = Embedding(previous, embed, init=normal(0.1))
    decoder = Lstm(
        Dropout(target_vectors, dropout), 2 * hidden, layers=layers, dropout=dropout, initial=encoder.final
    )
    attention = Attention(decoder, over=encoder, heads=2)
    output = Dense(Concat(decoder, attention), embed, "tanh")
    scores = Dense(Dropout(output, dropout), target_types + 1, tied=target_vectors)
    loss = SoftmaxCe(scores, previous.next, smoothing=0.1)
