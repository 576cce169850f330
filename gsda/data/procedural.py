"""Ten classes of varied everyday objects, built from boxes and turned profiles. y is up."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from gsda.data.surface import sample_triangles

Uniform = Callable[[float, float], float]
Parts = list[np.ndarray]  # each (triangles, 3, 3)


def _sheet(grid: np.ndarray) -> np.ndarray:
    """Triangles over a (rows, columns, 3) grid of vertices."""
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)


def _box(x: float, y: float, z: float, width: float, height: float, depth: float) -> np.ndarray:
    """A box that stands on (x, y, z)."""
    corners = np.array(list(product((-0.5, 0.5), (0, 1), (-0.5, 0.5)))).reshape(2, 2, 2, 3)
    corners = corners * (width, height, depth) + (x, y, z)
    return np.concatenate(
        [_sheet(corners.take(side, axis)) for axis in range(3) for side in (0, 1)]
    )


def _turned(heights: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, 17)
    y, r = np.array(heights)[:, None], np.array(radii)[:, None]
    return _sheet(np.stack([r * np.cos(angle), y + 0 * angle, r * np.sin(angle)], 2))


def _legs(width: float, height: float, depth: float, thickness: float) -> Parts:
    corners = product((-0.45 * width, 0.45 * width), (-0.45 * depth, 0.45 * depth))
    return [_box(x, 0, z, thickness, height, thickness) for x, z in corners]


def _airplane(u: Uniform) -> Parts:
    r, span, sweep, chord = u(0.07, 0.14), u(0.7, 1.1), u(0, 0.5), u(0.25, 0.45)

    def wing(z: float, scale: float, x: float, y: float) -> np.ndarray:
        root = [[0, 0, chord / 2], [0, 0, -chord / 2]]
        tip = [[x, y, chord / 5 - sweep], [x, y, -chord / 5 - sweep]]
        return _sheet(np.array([root, tip]) * scale + (0, 0, z))

    body = _turned([-1, -0.5, 0.7, 1], [0.02, r, r, 0])[..., [0, 2, 1]]
    at, tail = u(0, 0.3), u(0.3, 0.45)
    wings = [wing(z, s, x, 0.05) for z, s in [(at, 1), (-0.8, tail)] for x in (span, -span)]
    return [body, *wings, *wings, wing(-0.75, 0.6, 0, u(0.4, 0.7))]


def _bed(u: Uniform) -> Parts:
    w, d, h = u(1, 1.8), u(1.9, 2.2), u(0.25, 0.5)
    ends = [_box(0, 0, -d / 2, w, h + u(0.3, 0.7), 0.06), _box(0, 0, d / 2, w, h + u(0, 0.2), 0.06)]
    return [_box(0, 0.1, 0, w, h, d), *ends, _box(0, h + 0.1, -d / 2.7, 0.7 * w, 0.1, 0.3)]


def _bookshelf(u: Uniform) -> Parts:
    w, h, d = u(0.6, 1.5), u(1.2, 2), u(0.25, 0.45)
    shelves = [_box(0, y, 0, w, 0.02, d) for y in np.linspace(0, h, int(u(4, 7)))]
    return [*shelves, *(_box(x, 0, 0, 0.02, h, d) for x in (-w / 2, w / 2))]


def _bottle(u: Uniform) -> Parts:
    r, shoulder, neck = u(0.11, 0.24), u(0.5, 0.72), u(0.04, 0.07)
    return [_turned([0, 0, shoulder, shoulder + u(0.06, 0.2), 1, 1], [0, r, r, neck, neck, 0])]


def _chair(u: Uniform) -> Parts:
    w, d, h = u(0.4, 0.6), u(0.4, 0.55), u(0.35, 0.55)
    back = _box(0, h + u(0, 0.15), -d / 2, w, u(0.3, 0.6), u(0.02, 0.06))
    arms = [_box(x, h + 0.2, 0, 0.04, 0.03, d) for x in (-w / 2, w / 2)] * (u(0, 1) < 0.4)
    return [_box(0, h, 0, w, u(0.03, 0.1), d), back, *arms, *_legs(w, h, d, u(0.03, 0.06))]


def _monitor(u: Uniform) -> Parts:
    w, lift, foot = u(0.9, 1.5), u(0.1, 0.35), u(0.15, 0.3)
    screen = _box(0, lift, 0, w, u(0.6, 0.85), u(0.03, 0.2))
    return [screen, _box(0, 0, -0.05, 0.12, lift + 0.2, 0.06), _turned([0, 0, 0.04], [0, foot, 0])]


def _sofa(u: Uniform) -> Parts:
    w, d, h, arm = u(1.3, 2.5), u(0.7, 1), u(0.3, 0.45), u(0.1, 0.25)
    arms = [_box(x, 0, 0, arm, h + 0.2, d) for x in (-w / 2, w / 2)]
    return [_box(0, 0, 0, w, h, d), _box(0, h, -0.4 * d, w, u(0.3, 0.55), 0.2), *arms]


def _table(u: Uniform) -> Parts:
    w, d, h = u(0.9, 2), u(0.7, 1.1), u(0.45, 0.85)
    if u(0, 1) < 0.3:
        return [
            _turned([0, 0.05, h, h, h + 0.04, h + 0.04], [0.3, 0.05, 0.05, d / 1.6, d / 1.6, 0])
        ]
    return [_box(0, h, 0, w, u(0.03, 0.08), d), *_legs(w, h, d, u(0.05, 0.1))]


def _toilet(u: Uniform) -> Parts:
    r, h, long = u(0.17, 0.22), u(0.36, 0.45), u(1.1, 1.45)
    bowl = _turned([0, h / 2, h, h, h / 2], [0.7 * r, 0.6 * r, r, 0.75 * r, 0]) * (1, 1, long)
    return [bowl, _box(0, h, -r * long - 0.08, u(0.36, 0.5), u(0.25, 0.42), u(0.14, 0.22))]


def _vase(u: Uniform) -> Parts:
    foot, belly, neck = u(0.1, 0.22), u(0.22, 0.5), u(0.08, 0.22)
    heights = [0, 0, 0.2, u(0.35, 0.6), 0.82, 1]
    return [_turned(heights, [0, foot, 0.85 * belly, belly, neck, neck + u(0.02, 0.18)])]


SHAPES = {
    build.__name__[1:]: build
    for build in (
        _airplane,
        _bed,
        _bookshelf,
        _bottle,
        _chair,
        _monitor,
        _sofa,
        _table,
        _toilet,
        _vase,
    )
}


def sample_shape(name: str, points: int, rng: np.random.Generator) -> np.ndarray:
    """Points (points, 3) on a new object of the named class."""
    triangles = np.concatenate(SHAPES[name](rng.uniform))
    return sample_triangles(triangles, points, rng).astype(np.float32)
