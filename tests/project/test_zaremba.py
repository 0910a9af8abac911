import gzip
import math
import re

import numpy as np
import pytest

from examples import zaremba

VOCABULARY, HIDDEN = 11, 8


@pytest.fixture
def folder(tmp_path):
    line = b" the quagga grazes near a zebra \n"
    (tmp_path / "ptb.train.txt.gz").write_bytes(gzip.compress(line * 3000))
    (tmp_path / "ptb.valid.txt").write_bytes(line * 110)
    (tmp_path / "ptb.test.txt").write_bytes(line * 12)
    return tmp_path


def test_each_line_gets_an_end_of_sentence(folder):
    vocabulary, texts = zaremba.read_corpus(folder)
    assert (vocabulary, [len(text) for text in texts]) == (7, [21000, 770, 84])


@pytest.mark.parametrize(("length", "rows"), [(3, 20), (700, 20), (1501, 20), (71, 1)])
def test_every_word_is_a_label_once_and_follows_its_input(length, rows):
    text = np.arange(length, dtype=np.int32)
    inputs, labels, mask = map(np.hstack, zip(*zaremba.batches(text, rows), strict=True))
    assert labels[mask == 1].tolist() == text.tolist()
    assert inputs[mask == 1].tolist() == [length - 1, *range(length - 1)]


def test_it_learns_on_the_schedule_of_the_paper(backend, folder, capsys):
    zaremba.main([str(folder), "--epochs", "9", "--hidden", "32", "--dropout", "0.1"])
    out = capsys.readouterr().out
    assert re.findall(r"rate (\S+)", out) == ["1.0000"] * 7 + ["0.8333", "0.6944"]
    assert float(re.search(r"test perplexity (\S+)", out)[1]) < 1.5


def test_a_missing_file_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        zaremba.main([str(tmp_path)])
    assert "ptb.train.txt" in capsys.readouterr().err


def test_scoring_drops_nothing(backend):
    text = np.arange(100, dtype=np.int32) % VOCABULARY
    plain, dropping = (zaremba.Network(VOCABULARY, HIDDEN, dropout) for dropout in (0.0, 0.5))
    dropping.weights.load_state_dict(plain.weights.state_dict())
    assert dropping.perplexity(text, 1) == plain.perplexity(text, 1)


class Twin:
    """The recipe in PyTorch, in float64 and without dropout."""

    def __init__(self, weights):
        self.torch = pytest.importorskip("torch")
        self.weights = {name: self.torch.tensor(w).double().requires_grad_() for name, w in weights.items()}
        self.norms = []

    def losses(self, text, rows):
        torch, w = self.torch, self.weights
        states = [(torch.zeros(rows, HIDDEN).double(),) * 2] * 2
        for inputs, labels, mask in zaremba.batches(text, rows):
            x = w["embedding"][torch.tensor(inputs.T).long()]
            for layer, (h, c) in enumerate(states):
                hs = []
                for projected in x @ w[f"W{layer}"] + w[f"b{layer}"]:
                    z, i, f, o = (projected + h @ w[f"R{layer}"]).chunk(4, 1)
                    c = i.sigmoid() * z.tanh() + f.sigmoid() * c
                    h = o.sigmoid() * c.tanh()
                    hs.append(h)
                x, states[layer] = torch.stack(hs), (h.detach(), c.detach())
            scores = (x @ w["W"] + w["b"]).permute(1, 2, 0)
            nats = torch.nn.functional.cross_entropy(scores, torch.tensor(labels).long(), reduction="none")
            yield (nats * torch.tensor(mask)).sum()

    def train(self, text, rate):
        sgd = self.torch.optim.SGD(self.weights.values(), rate)
        for loss in self.losses(text, 20):
            sgd.zero_grad()
            (loss / 20).backward()
            self.norms.append(self.torch.nn.utils.clip_grad_norm_(self.weights.values(), 5))
            sgd.step()

    def perplexity(self, text, rows):
        return math.exp(sum(loss.item() for loss in self.losses(text, rows)) / len(text))


def test_training_and_scoring_match_pytorch(backend):
    rng = np.random.default_rng(0)
    train, held_out = (rng.binomial(VOCABULARY - 1, 0.4, n).astype(np.int32) for n in (2000, 750))
    zaremba.initializers.rng.seed(0)
    network = zaremba.Network(VOCABULARY, HIDDEN, dropout=0.0)
    twin = Twin(network.weights.state_dict())
    for rate in (0.2, 0.1):
        network.learning_rate.value = rate
        network.train(train)
        twin.train(train, rate)
        for rows in (20, 1):
            expected = twin.perplexity(held_out, rows)
            assert network.perplexity(held_out, rows) == pytest.approx(expected, rel=1e-5)
    assert min(twin.norms) < 5 < max(twin.norms)
    for name, weights in network.weights.state_dict().items():
        np.testing.assert_allclose(weights, twin.weights[name].detach(), atol=1e-5, err_msg=name)
