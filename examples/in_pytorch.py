"""A plain PyTorch script, which learns to repeat a sequence five steps late. One import makes it faster.

Run ``python examples/in_pytorch.py``. The loss falls from 2.3 to below 0.1.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from pyquagga.torch import LSTM  # in place of: from torch.nn import LSTM

SYMBOLS, DELAY = 10, 5


class Echo(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, 16)
        self.lstm = LSTM(16, 64, batch_first=True)
        self.scores = nn.Linear(64, SYMBOLS)

    def forward(self, symbols: Any) -> Any:
        hidden, _ = self.lstm(self.embedding(symbols))
        return self.scores(hidden)


def main(steps: int = 300) -> float:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Echo().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        symbols = torch.randint(SYMBOLS, (32, 30), device=device)
        loss = nn.functional.cross_entropy(model(symbols)[:, DELAY:].mT, symbols[:, :-DELAY])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}, with {model.lstm.path}")
    return float(loss.item())


if __name__ == "__main__":
    main()
