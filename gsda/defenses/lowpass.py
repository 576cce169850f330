"""Low-pass filtering of the input."""

from torch import Tensor

from gsda.spectral import low_part


def filtered(points: Tensor, *, keep: int | None, k: int) -> Tensor:
    """The graph is constant between changes of neighbours, so the gradient is the projector."""
    return low_part(points, points, keep, k)
