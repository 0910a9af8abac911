"""The language model's network."""

from pyquagga.network import Dense, Dropout, Embedding, Lstm, Network, Option, SoftmaxCe, Tokens


class NextToken(Network):
    types, embed, hidden, layers, dropout = Option(), Option(), Option(), Option(), Option(0.0)

    tokens = Tokens(types)
    following = Tokens(types)
    embedding = Embedding(tokens, embed)
    lstm = Lstm(Dropout(embedding, dropout), hidden, layers=layers, dropout=dropout)
    scores = Dense(lstm, types)
    loss = SoftmaxCe(scores, following)
