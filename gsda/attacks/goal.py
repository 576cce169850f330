"""What an attack is after: a target class, or any class but the label."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Goal:
    labels: Tensor
    targets: Tensor | None = None
    margin: float = 0.0  # by how much the wanted logit must lead

    @property
    def targeted(self) -> bool:
        return self.targets is not None

    def part(self, rows: slice, device: torch.device, margin: float) -> "Goal":
        targets = None if self.targets is None else self.targets[rows].to(device)
        return Goal(self.labels[rows].to(device), targets, margin)

    def met(self, predicted: Tensor) -> Tensor:
        return predicted != self.labels if self.targets is None else predicted == self.targets

    def _split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        index = (self.labels if self.targets is None else self.targets)[:, None]
        return logits.gather(1, index)[:, 0], logits.scatter(1, index, -torch.inf)

    def lead(self, logits: Tensor) -> Tensor:
        """How far past the margin each cloud is; negative while the attack fails."""
        own, others = self._split(logits)
        lead = own - others.max(1).values
        return (lead if self.targeted else -lead) - self.margin

    def reached(self, logits: Tensor) -> Tensor:
        return self.lead(logits.detach()) > 0

    def hinge(self, logits: Tensor, kappa: float = 0.0) -> Tensor:
        """The margin loss of Carlini and Wagner."""
        return (kappa - self.lead(logits)).clamp(min=0)

    def log_odds(self, logits: Tensor) -> Tensor:
        """A smooth `lead`: the log odds of the wanted outcome, less the margin."""
        own, others = self._split(logits)
        odds = own - others.logsumexp(1)
        return (odds if self.targeted else -odds) - self.margin

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """-log p(target) or log p(label), shifted so that it keeps pulling up to the margin."""
        odds = self.log_odds(logits)
        return F.softplus(-odds) if self.targeted else -F.softplus(odds)
