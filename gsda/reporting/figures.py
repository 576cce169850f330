"""Every figure of the report, from the records or from the example clouds."""

from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gsda.reporting.records import Records, label
from gsda.runtime.files import PathLike, atomic

Examples = dict[str, Any]

_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "text.parse_math": False,  # names are the user's
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,
    "figure.constrained_layout.use": True,
}
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
_WIDTH = 7.0  # inches: a two-column page


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    looks = [{"color": c, "linestyle": s} for s in ("-", "--", ":") for c in _COLOURS]
    return dict(zip(names, cycle(looks)))


def _logarithmic(axis: Any) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _cloud(axes: Axes, points: Any, moved: Any = None, most: float = 1) -> Any:
    """Seen from above one corner; shaded by depth, or by how far each point lies from the clean."""
    x, y, z = np.array(points).T
    across, towards = 0.82 * x - 0.57 * z, 0.57 * x + 0.82 * z
    up, depth = 0.91 * y - 0.42 * towards, 0.42 * y + 0.91 * towards
    order = np.argsort(depth if moved is None else moved, kind="stable")
    shade: dict[str, Any] = {"c": depth[order], "cmap": "Blues", "vmin": -2, "vmax": 1}
    if moved is not None:
        shade = {"c": np.array(moved)[order], "cmap": "plasma", "vmin": 0, "vmax": 1.1 * most}
    axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
    axes.set_axis_off()
    return axes.scatter(across[order], up[order], s=70 / len(x) ** 0.5, linewidths=0, **shade)


def bands(examples: Examples) -> Figure:
    """A shape's graph spectrum, and the shape rebuilt from more and more of it."""
    shown = examples["bands"]
    figure = Figure(figsize=(_WIDTH, 3.6))
    top, bottom = np.array(figure.subfigures(2))
    axes, sizes, start = top.subplots(), np.linalg.norm(shown["coefficients"], axis=1), 0
    for (name, count), colour in zip(shown["sizes"].items(), _COLOURS, strict=False):
        axes.plot(
            np.arange(start, start + count),
            sizes[start : start + count],
            color=colour,
            label=f"{name} band",
        )
        start += count
    axes.set(xlabel="graph frequency, in ascending order", ylabel="size of coefficient")
    _logarithmic(axes.yaxis)
    axes.set_ylim(bottom=max(sizes.min(), 1e-3))
    axes.legend(ncols=3)
    for axes, (name, points) in zip(bottom.subplots(1, 4), shown["rebuilt"].items(), strict=True):
        _cloud(axes, points)
        axes.set_title(name)
    return figure


def examples(examples: Examples) -> Figure:
    """Clean and adversarial clouds, coloured by distance from the clean, and their spectra."""
    shapes = examples["shapes"][:4]
    made = [name for name in shapes[0]["clouds"] if name != "clean"]
    attacks = [name for name in ("geoa3", "gsda++", "gsda-min") if name in made] or made[:3]
    figure = Figure(figsize=(_WIDTH, 1.35 * len(shapes) + 0.7))
    ratios = [1] * (len(attacks) + 1) + [1.6]
    grid = figure.subplots(len(shapes), len(ratios), squeeze=False, width_ratios=ratios)
    most = max(max(shape["clouds"][name]["moved"]) for shape in shapes for name in attacks) or 1
    for (first, *middle, last), shape in zip(grid, shapes, strict=True):
        clouds = shape["clouds"]
        _cloud(first, clouds["clean"]["points"])
        first.set_title(shape["title"])
        last.plot(clouds["clean"]["spectrum"], color="0.7", label="clean spectrum")
        for axes, name, colour in zip(middle, attacks, _COLOURS, strict=False):
            dots = _cloud(axes, clouds[name]["points"], clouds[name]["moved"], most)
            change = clouds[name].get("change", [])
            axes.set_title(label(name) + (f"\nl2 {np.linalg.norm(change):.2f}" if change else ""))
            last.plot(change, color=colour, linewidth=0.6, label=f"change by {label(name)}")
        _logarithmic(last.yaxis)
        last.set_ylim(1e-3, 30)
    grid[-1, -1].set_xlabel("graph frequency")
    figure.colorbar(
        dots,
        ax=grid[-1, 1:-1],
        location="bottom",
        shrink=0.6,
        aspect=30,
        label="distance from the clean cloud",
    )
    figure.legend(*grid[0, -1].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _panels(
    victims: list[str], draw: Callable[[Axes, str], dict[str, Any]], x: str, y: str
) -> Figure:
    """One panel a victim, and one legend for the lines that `draw` returns by name."""
    figure = Figure(figsize=(_WIDTH, 2.7))
    lines: dict[str, Any] = {}
    grid = figure.subplots(1, max(len(victims), 1), squeeze=False, sharey=True)[0]
    for axes, victim in zip(grid, victims, strict=False):
        lines |= draw(axes, victim)
        axes.set(title=label(victim), xlabel=x)
    grid[0].set_ylabel(y)
    figure.legend([*lines.values()], [*map(label, lines)], loc="outside lower center", ncols=6)
    return figure


def energy(records: Records) -> Figure:
    """Where in the spectrum each attack spends its perturbation; white noise would lie at 1."""
    styles = _styles(records.names("comparison", "attack"))

    def draw(axes: Axes, victim: str) -> dict[str, Any]:
        lines = {}
        for attack, style in styles.items():
            cell = records.cell("comparison", victim, attack)
            if cell and cell.notes[0]["energy"]:
                shares = np.array([note["energy"] for note in cell.notes], float).mean(0)
                places = 100 * (np.arange(len(shares)) + 0.5) / len(shares)
                (lines[attack],) = axes.plot(places, shares * len(shares), **style)
        axes.axvline(100 * 400 / 1024, color="0.85", zorder=0)
        _logarithmic(axes.yaxis)
        axes.set_ylim(0.02, 32)
        return lines

    return _panels(
        records.names("comparison", "victim"), draw, "frequency (percentile)", "relative energy"
    )


def success(records: Records) -> Figure:
    """The share of attacks that succeed within an l2 budget."""
    styles = _styles(records.names("comparison", "attack"))

    def draw(axes: Axes, victim: str) -> dict[str, Any]:
        lines, limits = {}, np.geomspace(0.03, 10, 400)
        for attack, style in styles.items():
            cell = records.cell("comparison", victim, attack)
            if cell and cell.rows.l2.notna().any():
                needed = cell.rows.l2.where(cell.rows.success).to_numpy()
                (lines[attack],) = axes.plot(
                    limits, 100 * (needed <= limits[:, None]).mean(1), **style
                )
        _logarithmic(axes.xaxis)
        return lines

    return _panels(records.names("comparison", "victim"), draw, "l2 budget", "success (%)")


def training(records: Records) -> Figure:
    """Accuracy on the clouds shown in each epoch of training."""
    styles = _styles(records.names("table8", "training"))

    def draw(axes: Axes, victim: str) -> dict[str, Any]:
        lines = {}
        for cell in records.where(experiment="table8", victim=victim):
            name = cell.keys["training"]
            for history in (note["history"] for note in cell.notes):
                accuracy = [100 * epoch["accuracy"] for epoch in history]
                (lines[name],) = axes.plot(range(1, len(accuracy) + 1), accuracy, **styles[name])
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
        return lines

    return _panels(records.names("table8", "victim"), draw, "epoch", "training accuracy (%)")


DRAWERS: dict[str, Callable[[Any], Figure]] = {
    draw.__name__: draw for draw in (bands, examples, energy, success, training)
}


def save_figure(name: str, source: Records | Examples, *paths: PathLike) -> None:
    with mpl.rc_context(_STYLE):
        figure = DRAWERS[name](source)
        for path in paths:
            with atomic(path) as scratch:
                undated = {"CreationDate": None} if Path(path).suffix == ".pdf" else None
                figure.savefig(scratch, dpi=170, metadata=undated)
