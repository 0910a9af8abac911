"""How good a sequence-to-sequence model's outputs are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from pyquagga._base.errors import missing_extra
from pyquagga._readers.lines import Warn
from pyquagga.learning._error_rates import count_errors
from pyquagga.network._running.passes import Metrics
from pyquagga.text._cross_entropy import loss_report
from pyquagga.text._results import Report, score_line
from pyquagga.text._seq2seq.vocabulary import Side


class Tally:
    """Outputs are compared with the targets as text, so a token that the model lacks is a miss."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._errors: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._loss = 0.0
        self._outputs: list[str] = []
        self._targets: list[str] = []

    def add(self, outputs: Sequence[str], targets: Sequence[str], forced: Metrics) -> None:
        """`forced` is what the network scores under teacher forcing."""
        units = (map(self._side.units, texts) for texts in (outputs, targets))
        for name, (errors, count) in count_errors(*units).items():
            self._errors[name] += errors
            self._counts[name] += count
        self._loss += forced["loss"] * forced["count"]
        self._counts["loss"] += int(forced["count"])
        self._outputs += outputs
        self._targets += targets

    def scores(self) -> Metrics:
        rates = {name: errors / self._counts[name] for name, errors in self._errors.items()}
        return {"loss": self._loss / self._counts["loss"], **rates}

    def report(self, warn: Warn) -> Report:
        own, width = self.scores(), len("token_error_rate")
        line = partial(score_line, width=width)
        scores, lines = loss_report(
            own.pop("loss"), self._counts["loss"], "token", "tokens, with the ends", width=width
        )
        unit = "word" if self._side.kind in ("word", "bpe") else "character"
        lines.append(line("error_rate", f"{own['error_rate']:.4f}", f"of {len(self._targets):,} pairs"))
        lines.append(line("token_error_rate", f"{own['token_error_rate']:.4f}", f"edits a {unit}"))
        overlaps = self._overlaps(warn)
        lines += [line(name, f"{score:.2f}", "of 100") for name, score in overlaps.items()]
        return Report(scores | own | {"bleu": None, "chrf": None} | overlaps, lines)

    def _overlaps(self, warn: Warn) -> Metrics:
        try:
            from sacrebleu.metrics import BLEU, CHRF
        except ImportError:
            warn(str(missing_extra("computing bleu and chrf", "sacrebleu", "bleu")))
            return {}
        # Without `force` it complains of text that is already tokenised.
        metrics = {"bleu": BLEU(force=True), "chrf": CHRF()}
        return {
            name: each.corpus_score(self._outputs, [self._targets]).score for name, each in metrics.items()
        }
