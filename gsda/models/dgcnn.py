"""DGCNN (Wang et al., ACM TOG 2019)."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gsda import kernels
from gsda.models.layers import Dense, Victim, head, narrowed
from gsda.runtime.batches import reduced_precision


class DGCNN(Victim):
    def __init__(self, classes: int, width: float = 1, points: int = 1024) -> None:
        super().__init__()
        *widths, whole, a, b = narrowed(width, 64, 64, 128, 256, 1024, 512, 256)
        self.edges: Any = nn.ModuleList(
            Dense(2 * i, o, bias=False, slope=0.2) for i, o in pairwise([3, *widths])
        )
        self.last = Dense(sum(widths), whole, bias=False, slope=0.2)
        self.head = head([2 * whole, a, b, classes], 0.5 * min(width, 1), slope=0.2)
        self.head.get_submodule("0.linear").register_parameter("bias", None)

    def forward(self, points: Tensor) -> Tensor:
        x, levels = points, []
        for layer in self.edges:
            index = kernels.knn(x, x, 20)
            # Rounding would swap later neighbours, and so move logits by more than their margin.
            exact = layer.frozen and layer is not self.edges[-1]
            with reduced_precision(False) if exact else nullcontext():
                x = layer.on_edges(x, index, x, x, pool=True)
            levels.append(x)
        return self.head(self.last.max_and_mean(torch.cat(levels, 2)))
