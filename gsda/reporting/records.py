"""Records as one frame of cells, each holding a frame of its attacks or test shapes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from gsda.reporting import statistics
from gsda.reporting.statistics import Estimate
from gsda.runtime.files import PathLike, read_json
from gsda.settings.errors import InputError
from gsda.settings.registry import ATTACKS, DEFENSES, TRAININGS, VICTIMS

KEYS = ("experiment", "victim", "training", "attack", "defense", "threat", "source", "variant")
DISTANCES = ("l2", "chamfer", "hausdorff", "curvature", "spectral", "low_band")
PAIR = ["seed", "shape", "target"]  # what identifies an attack across cells


def label(name: str) -> str:
    method = (TRAININGS | DEFENSES | ATTACKS | VICTIMS).get(name)
    return method.label if method else name


@dataclass
class Cell:
    """One cell's rows, pooled over seeds, and what each seed's record noted about it."""

    keys: dict[str, str]
    notes: list[dict[str, Any]]

    @cached_property
    def rows(self) -> pd.DataFrame:
        frames = [pd.DataFrame(note["rows"]).assign(seed=note["seed"]) for note in self.notes]
        rows = pd.concat(frames, ignore_index=True)
        rows = rows.astype({key: float for key in DISTANCES if key in rows})
        rows["wrong"] = rows.predicted != rows.label
        rows["correct"] = ~rows.wrong
        if "target" not in rows:
            return rows.assign(target=-1)
        rows["success"] = (rows.predicted == rows.target).where(rows.target >= 0, rows.wrong)
        # Shapes were chosen for the victim that the attack was made on; another may not know them.
        return (
            rows[rows.clean == rows.label] if self.keys["source"] != self.keys["victim"] else rows
        )

    @property
    def options(self) -> dict[str, Any]:
        return self.notes[0].get("options", {})

    def metric(self, name: str) -> Estimate:
        """Rates run from 0 to 1. Distances are over the attacks that succeeded."""
        rows, shapes = self.rows, self.rows["shape"]
        rates = {"success": "success", "misclassified": "wrong", "accuracy": "correct"}
        if name in rates:
            return statistics.rate(rows[rates[name]], shapes)
        if name == "clean_accuracy":
            return statistics.rate(rows.clean == rows.label, shapes)
        if name == "class_accuracy":
            return statistics.class_mean(rows.correct, shapes, rows.label)
        if name == "seconds":
            each = sum(note["seconds"] for note in self.notes) / len(rows)
            return statistics.NOTHING._replace(value=each, n=len(rows))
        if name == "median_l2":
            return statistics.median(rows.l2[rows.success], shapes)
        found = statistics.mean(rows[name][rows.success], shapes)
        return found._replace(low=max(found.low, 0))

    def metrics(self) -> list[str]:
        if "success" not in self.rows:
            return ["accuracy", "class_accuracy"]
        measured = [*DISTANCES, "median_l2", "seconds"] if "l2" in self.rows else []
        return ["success", "misclassified", "clean_accuracy", *measured]


class Records:
    """Any number of record files of the same study. Each keeps its own provenance."""

    def __init__(
        self, records: Iterable[dict[str, Any]], scope: dict[str, Any] | None = None
    ) -> None:
        self.scope = scope or {}  # the names that tables list even if they were not run
        self.provenances: list[dict[str, Any]] = []
        self.cells: dict[tuple[str, ...], Cell] = {}
        for record in sorted(records, key=_in_registry_order):
            self.provenances.append(record["provenance"])
            for stored in record["cells"]:
                note = stored | {key: record[key] for key in ("experiment", "seed")}
                keys = {key: note[key] for key in KEYS}
                self.cells.setdefault(tuple(keys.values()), Cell(keys, [])).notes.append(note)
        for key in ("preset", "data_hash"):
            if len({provenance[key] for provenance in self.provenances}) > 1:
                raise InputError(f"records that differ in {key} cannot share a report")

    @classmethod
    def read(cls, paths: Sequence[PathLike], provenance: PathLike | None = None) -> "Records":
        if not paths:
            raise InputError("the config leaves this experiment nothing to run")
        scope = read_json(provenance, "provenance")["scope"] if provenance else None
        return cls((read_json(path, "records") for path in sorted(map(str, paths))), scope)

    def where(self, **keys: str) -> list[Cell]:
        return [cell for cell in self.cells.values() if keys.items() <= cell.keys.items()]

    def cell(self, experiment: str, victim: str, attack: str = "none", **keys: str) -> Cell | None:
        """The cell with these keys, which by default are those of a plain white-box attack."""
        threat = "clean" if attack == "none" else "white-box"
        wanted = {"experiment": experiment, "victim": victim, "attack": attack, "source": victim}
        wanted |= {"training": "clean", "defense": "none", "threat": threat, "variant": "standard"}
        return self.cells.get(tuple((wanted | keys)[key] for key in KEYS))

    def names(self, experiment: str, key: str, scope: str = "") -> list[str]:
        """The values of `key` that the study plans for under `scope`, or that the records have."""
        found = (cell.keys[key] for cell in self.where(experiment=experiment))
        return [n for n in dict.fromkeys([*self.scope.get(scope, []), *found]) if n != "none"]

    def setting(self, experiment: str) -> str:
        """The data, scale and budget of an experiment, for its captions."""
        cells, origin = self.where(experiment=experiment), self.provenances[0]
        width, epochs = (_span(p[key] for p in self.provenances) for key in ("width", "epochs"))
        seeds = sorted({note["seed"] for cell in cells for note in cell.notes})
        text = (
            f"Preset {origin['preset']}: {origin['dataset']}, {len(origin['classes'])} classes, "
            f"{origin['train_shapes']:,} training and {origin['test_shapes']:,} test shapes of "
            f"{origin['points']:,} points; victims at {width} "
            f"of full width, trained for {epochs} epochs; "
            f"seeds: {', '.join(map(str, seeds)) or 'none'}."
        )
        attacked = [cell for cell in cells if cell.keys["attack"] != "none" and len(cell.rows)]
        if not attacked:
            return text
        budgets: dict[str, list[str]] = {}
        for cell in (cell for cell in attacked if cell.keys["variant"] == "standard"):
            steps = [str(cell.options[key]) for key in ("rounds", "steps") if key in cell.options]
            name = label(cell.keys["attack"]) + " (adaptive)" * (cell.keys["threat"] == "adaptive")
            name += _departures(cell)
            if steps and name not in budgets.setdefault(" × ".join(steps), []):
                budgets[" × ".join(steps)].append(name)
        goal = (
            "targeted" if any((cell.rows.target >= 0).any() for cell in attacked) else "untargeted"
        )
        return (
            f"{text} A cell has {_span(len(cell.rows) for cell in attacked)} {goal} attacks on "
            f"{_span(cell.rows['shape'].nunique() for cell in attacked)} shapes. Rounds × steps: "
            + "; ".join(f"{steps} for {', '.join(names)}" for steps, names in budgets.items())
            + "."
        )

    def metrics(self) -> pd.DataFrame:
        """One tidy row for each metric of each cell."""
        return pd.DataFrame(
            {**cell.keys, "metric": name, **estimate._asdict()}
            for cell in self.cells.values()
            for name in cell.metrics()
            if len(cell.rows) and (estimate := cell.metric(name)).n
        )


def _in_registry_order(record: dict[str, Any]) -> int:
    victim = record["cells"][0]["source"]
    return [*VICTIMS, victim].index(victim)


def _departures(cell: Cell) -> str:
    """The options, other than its budget and margin, in which an attack left its defaults."""
    method = ATTACKS.get(cell.keys["attack"])
    defaults = method.defaults if method else {}
    changed = [key for key in defaults if cell.options.get(key, defaults[key]) != defaults[key]]
    listed = [f"{k}={cell.options[k]}" for k in changed if k not in ("rounds", "steps", "margin")]
    return f" ({', '.join(listed)})" if listed else ""


def _span(values: Iterable[Any]) -> str:
    numbers = sorted(value for value in values if value) or [0]
    low, high = (f"{number:,g}" for number in (numbers[0], numbers[-1]))
    return low if low == high else f"{low} to {high}"


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula has an apostrophe in front."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    return frame.map(inert).to_csv(index=False, float_format="%.6g", lineterminator="\n")
