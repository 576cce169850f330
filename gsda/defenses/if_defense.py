"""IF-Defense (Wu et al., arXiv 2010.05272) over a convolutional occupancy network.

Departure: clouds have no inside, so the field is the nearness exp(-d^2 / 2 s^2) to the clean
cloud, and restoration climbs to its ridge instead of seeking the level 0.2. A ridge, unlike a
level, also pulls points along the surface, so the repulsion weighs 5,000 and not 500.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gsda import kernels
from gsda.attacks.engine import Adam
from gsda.defenses.restorer import NOISE, Restorer
from gsda.defenses.sor import refilled
from gsda.geometry.clouds import to_unit_ball
from gsda.geometry.distances import gaps, repulsion
from gsda.geometry.draws import Draws
from gsda.models.layers import narrowed

_PLANES = [[0, 2], [0, 1], [1, 2]]
_THICKNESS = 0.02  # s, at 1,024 points


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, outputs), nn.Linear(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x.relu()).relu())


def _convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU())


class UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        rising = list(pairwise(widths))[::-1]
        self.downs = nn.ModuleList(_convolutions(i, o) for i, o in pairwise([widths[0], *widths]))
        self.lifts = nn.ModuleList(nn.ConvTranspose2d(i, o, 2, 2) for o, i in rising)
        self.ups = nn.ModuleList(_convolutions(2 * o, o) for o, _ in rising)
        self.last = nn.Conv2d(widths[0], widths[0], 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.downs:
            x = down(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for lift, up, skip in zip(self.lifts, self.ups, skips[-2::-1], strict=True):
            x = up(torch.cat([lift(x), skip], 1))
        return self.last(x)


class ConvONet(Restorer):
    def __init__(self, width: float = 1, points: int = 1024) -> None:
        super().__init__(points)
        widths = narrowed(width, 32, 64, 128, 256)
        h = widths[0]
        self.cells = 8 * max(2, round(8 / self.spacing**1.5))  # 64 a side at 1,024 points
        self.embed, self.project = nn.Linear(3, 2 * h), nn.Linear(h, h)
        self.encoders = nn.ModuleList(Residual(2 * h, h) for _ in range(5))
        self.unet = UNet(widths)
        self.query, self.logit = nn.Linear(3, h), nn.Linear(h, 1)
        self.conditions = nn.ModuleList(nn.Linear(h, h) for _ in range(5))
        self.decoders = nn.ModuleList(Residual(h, h) for _ in range(5))

    def encode(self, points: Tensor) -> Tensor:
        """Feature planes (B * 3, channels, cells, cells) of clouds within +-0.45."""
        cell = ((_on_planes(points) + 1) / 2 * self.cells).long().clamp(0, self.cells - 1)
        cell = cell[..., 0] + self.cells * cell[..., 1]

        def binned(x: Tensor, reduction: str) -> Tensor:
            x = x.repeat_interleave(3, 0)
            empty = x.new_zeros(len(x), self.cells**2, x.shape[2])
            index = cell[..., None].expand_as(x)
            return empty.scatter_reduce(1, index, x, reduction, include_self=False)

        first, *others = self.encoders
        x = first(self.embed(points))
        for block in others:
            pooled = kernels.gather(binned(x, "amax"), cell).unflatten(0, (-1, 3)).sum(1)
            x = block(torch.cat([x, pooled], 2))
        return self.unet(binned(self.project(x), "mean").mT.unflatten(2, (self.cells, self.cells)))

    def decode(self, planes: Tensor, queries: Tensor) -> Tensor:
        """The field's logit (B, Q) at `queries`."""
        grid = _on_planes(queries)[:, None]
        sampled = F.grid_sample(planes, grid, padding_mode="border", align_corners=True)
        code, x = sampled[:, :, 0].unflatten(0, (-1, 3)).sum(1).mT.contiguous(), self.query(queries)
        for condition, block in zip(self.conditions, self.decoders, strict=True):
            x = block(x + condition(code))
        return self.logit(x.relu())[..., 0]

    def forward(self, points: Tensor, *, seed: int, k: int, alpha: float, **descent: Any) -> Tensor:
        draws = Draws(points, seed)
        inliers = refilled(points.detach(), self.points, draws, k=k, alpha=alpha)
        return to_unit_ball(self.restore(inliers, draws, **descent))

    def restore(self, points: Tensor, draws: Draws, **options: Any) -> Tensor:
        centre, scale = _frame(points)
        points = (points - centre) * scale
        with torch.no_grad():
            planes = self.encode(points[:, : round(self.points * 600 / 1024)])
        start = points + 0.01 * draws.normal(*points.shape[1:])
        adam = Adam([start.clamp(-0.55, 0.55)], options["lr"])
        (moving,) = adam.variables
        with torch.enable_grad():
            for _ in range(options["steps"]):
                off_surface = F.softplus(-self.decode(planes, moving)).mean(1) * 1024
                adam.descend(off_surface + 5000 * repulsion(moving, 5, self.spacing))
        return moving.detach() / scale + centre

    def loss(self, clouds: Tensor) -> Tensor:
        centre, scale = _frame(clouds)
        clouds, thickness = (clouds - centre) * scale, _THICKNESS * self.spacing
        seen = clouds[:, : round(self.points * 600 / 1024)]
        noise = 2 * NOISE * self.spacing * scale * torch.rand_like(scale)
        planes = self.encode(seen + noise * torch.randn_like(seen))
        near = clouds + 2 * thickness * torch.rand_like(clouds[..., :1]) * torch.randn_like(clouds)
        queries = torch.cat([near, 1.1 * torch.rand_like(clouds[:, ::4]) - 0.55], 1)
        nearness = torch.exp(-gaps(queries, clouds) / (2 * thickness**2))
        return F.binary_cross_entropy_with_logits(self.decode(planes, queries), nearness)


def _frame(points: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and factor that make the longest side of each bounding box 0.9."""
    low, high = points.aminmax(dim=1, keepdim=True)
    return (low + high) / 2, 0.9 / (high - low).amax(2, keepdim=True).clamp(min=1e-12)


def _on_planes(points: Tensor) -> Tensor:
    """(B * 3, N, 2): each point on each plane, from -1 to 1."""
    return torch.stack([points[..., axes] for axes in _PLANES], 1).flatten(0, 1) / 0.55
