"""From records to metrics, tables, figures and pages. None of it needs torch or the data."""

from collections.abc import Sequence
from pathlib import Path

from gsda.reporting.records import Records, to_csv
from gsda.reporting.render import Renderer
from gsda.runtime.files import PathLike, read_json, write_text
from gsda.settings.registry import FIGURES

Paths = Sequence[PathLike]


def metrics(records: Paths, output: PathLike) -> None:
    write_text(output, to_csv(Records.read(records).metrics()))


def table(name: str, records: Paths, provenance: PathLike, templates: str, folder: str) -> None:
    Renderer(Path(templates), Path(folder)).table(name, Records.read(records, provenance))


def figure(name: str, records: Paths, outputs: Paths) -> None:
    from gsda.reporting.figures import save_figure

    pictured = FIGURES[name] == ["examples"]
    save_figure(
        name, read_json(records[0], "records") if pictured else Records.read(records), *outputs
    )


def pages(
    records: Paths,
    provenance: PathLike,
    examples: Paths,
    tables: Paths,
    figures: Paths,
    templates: str,
    folder: str,
) -> None:
    shapes = [shape for path in examples for shape in read_json(path, "records")["shapes"]]
    names = [list(dict.fromkeys(Path(path).stem for path in paths)) for paths in (tables, figures)]
    Renderer(Path(templates), Path(folder)).pages(
        Records.read(records, provenance), names[0], names[1], shapes
    )
