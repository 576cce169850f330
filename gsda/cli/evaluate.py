"""gsda evaluate"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from gsda.cli.shared import Framed, model_of, settings_of
from gsda.data.adversarial import import_npz, read_set
from gsda.data.convention import check_classes
from gsda.defenses.runner import defended
from gsda.evaluation.judge import judged, measured
from gsda.models.inference import logits_of
from gsda.reporting import statistics
from gsda.reporting.records import DISTANCES, Cell, to_csv
from gsda.settings.errors import InputError, reading


def run(options: Namespace) -> None:
    model = victim = model_of(options)
    if options.defense:
        settings = settings_of(options)
        model = defended(
            victim, options.defense, options.seed, weights=options.defense_weights, **settings
        )
    elif options.set or options.defense_weights:
        raise InputError("--set and --defense-weights need a --defense")
    rows: list[dict[str, Any]] = []
    for path in options.files:
        if path.suffix.lower() in (".h5", ".npz"):
            found = _metrics(model, victim.classes, path, options.name)
            rows += [
                {"file": str(path), "metric": name, **e._asdict()} for name, e in found.items()
            ]
        else:
            chance, best = (
                logits_of(model, Framed.read(path, options, victim).cloud)[0].softmax(0).max(0)
            )
            rows.append(
                {"file": str(path), "predicted": victim.classes[best], "probability": float(chance)}
            )
    print(to_csv(pd.DataFrame(rows)), end="")


def _metrics(
    model: nn.Module, classes: list[str], path: Path, name: str | None
) -> dict[str, statistics.Estimate]:
    one = import_npz(path, classes) if path.suffix.lower() == ".npz" else read_set([path], name)
    with reading(path):
        check_classes(one.classes, classes)
    rows, metrics = judged(model, one), ["success", "misclassified"]
    if one.clean is not None:
        rows, metrics = rows | measured(one), [*metrics, "clean_accuracy", *DISTANCES]
    cell = Cell({"victim": "", "source": ""}, [{"rows": rows, "seed": 0}])
    return {metric: cell.metric(metric) for metric in metrics}
