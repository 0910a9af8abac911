"""The blocks of a Network's losses."""

from __future__ import annotations

from pyquagga.blocks._core.block import Input, Modes
from pyquagga.blocks._losses.softmax_ce import SoftmaxCeBlock


class SoftmaxCeLoss(SoftmaxCeBlock, Modes):
    """The mean over all steps. In training mode it is against ``(1 - smoothing) * y + smoothing / K``."""

    capturable = True

    def __init__(
        self, x: Input, targets: Input, mask: Input | None, device_id: int, *, smoothing: float
    ) -> None:
        super().__init__(x, targets, mask, device_id, reduction="mean")
        self._smoothing_in_training = smoothing
        self.set_training_mode()

    @property
    def _smoothing(self) -> float:
        return self._smoothing_in_training if self._smoothing_in_training and self.training_mode else 0.0
