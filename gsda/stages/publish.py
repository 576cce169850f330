"""The published records: adding a run to them, rendering them, and comparing a run with them.

The folder holds the main run. A run of another preset lies in `preset-<name>` within it.
"""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from gsda.reporting.figures import save_figure
from gsda.reporting.records import KEYS, Records, to_csv
from gsda.reporting.render import Renderer, compile_pdf
from gsda.runtime.files import PathLike, read_json, write_json, write_text
from gsda.settings.errors import InputError, reading
from gsda.settings.registry import FIGURES, TABLES, shown
from gsda.settings.study import slug
from gsda.stages.report import Paths


def _published(folder: Path) -> Records:
    if not (paths := sorted(folder.glob("records/*.json"))):
        raise InputError(f"{folder}: holds no records")
    return Records.read(paths, folder / "provenance.json")


def _place_of(preset: str, folder: Path) -> Path:
    main = next(folder.glob("records/*.json"), None)
    if main is None or read_json(main, "records")["provenance"]["preset"] == preset:
        return folder
    return folder / f"preset-{slug(preset)}"


def _union(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        return old | {
            key: _union(old[key], value) if key in old else value for key, value in new.items()
        }
    return list(dict.fromkeys([*old, *new]))


def publish(records: Paths, provenance: PathLike, folder: Path) -> None:
    """Merge a run into `folder`. It replaces records of the same victim, experiment and seed."""
    run = read_json(provenance, "provenance")
    folder = _place_of(run["preset"], folder)
    new = {Path(path).name: read_json(path, "records") for path in records}
    kept = [path for path in folder.glob("records/*.json") if path.name not in new]
    with reading(folder):
        Records([*new.values(), *(read_json(path, "records") for path in kept)])
    if kept:
        before = read_json(folder / "provenance.json", "provenance")
        earlier = [*before.pop("earlier_runs", []), before]
        run |= {"scope": _union(before["scope"], run["scope"]), "earlier_runs": earlier}
    for name, record in new.items():
        write_json(folder / "records" / name, "records", record, separators=(",", ":"))
    write_json(folder / "provenance.json", "provenance", run, indent=1)


def render(results: Path, templates: Path, report: Path) -> None:
    """Everything that the records alone can give; pictures of clouds would need the data."""
    records, renderer = _published(results), Renderer(templates, report)
    have = {cell.keys["experiment"] for cell in records.cells.values()}
    tables, figures = shown(TABLES, have), shown(FIGURES, have)
    write_text(results / "metrics.csv", to_csv(records.metrics()))
    for name in tables:
        renderer.table(name, records)
    for name in figures:
        save_figure(name, records, report / f"{name}.pdf", report / f"{name}.png")
    renderer.pages(records, tables, figures, shapes=[])
    if shutil.which("pdflatex"):
        compile_pdf(report)
    for other in results.glob("preset-*/"):
        render(other, templates, report / other.name)


def compare(records: Paths, folder: Path, output: PathLike) -> str:
    """Write each metric beside the published one, and return a summary.

    Two estimates agree if their difference is within the root sum of squares of the intervals'
    arms that face each other (Newcombe's rule), which is a 95% test.
    """
    ours = Records.read(records)
    alike = _place_of(ours.provenances[0]["preset"], folder)
    theirs = _published(alike if alike.exists() else folder)
    keys = [*KEYS, "metric"]
    both = ours.metrics().merge(theirs.metrics(), on=keys, suffixes=("", "_published"))
    both = both.dropna(subset=["high", "high_published"])
    gap = both.value - both.value_published
    own = (both.value - both.low).where(gap > 0, both.high - both.value)
    other = both.high_published.where(gap > 0, both.low_published) - both.value_published
    both["agrees"] = gap.abs() <= (own**2 + other**2) ** 0.5
    write_text(output, to_csv(both))
    lines = [f"{both.agrees.sum()} of {len(both)} shared cells agree; chance alone fails 1 in 20."]
    for key in ("preset", "dataset", "points", "data_hash"):
        if (a := ours.provenances[0][key]) != (b := theirs.provenances[0][key]):
            lines.append(f"The runs differ in {key}: {a} here, {b} published.")
    differing: pd.Series = (~both.agrees).groupby(both.experiment).sum()
    lines += [f"  {experiment}: {count} differ" for experiment, count in differing.items() if count]
    return "\n".join([*lines, f"Cell by cell: {output}"])
