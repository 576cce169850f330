"""gsda attack"""

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from gsda.attacks.runner import attack
from gsda.cli.shared import Framed, model_of, settings_of
from gsda.data.adversarial import write_ply
from gsda.defenses.runner import defended
from gsda.evaluation.distortion import distances
from gsda.evaluation.examples import pictured
from gsda.models.inference import by_size, logits_of
from gsda.reporting.figures import save_figure
from gsda.reporting.records import to_csv
from gsda.runtime.files import write_text
from gsda.settings.errors import InputError, unknown
from gsda.settings.registry import find_attack


def run(options: Namespace) -> None:
    settings = find_attack(options.method, bool(options.target)).options(settings_of(options))
    victim, stems = model_of(options), _stems(options.files, options.out)
    classes, files = victim.classes, [Framed.read(path, options, victim) for path in options.files]
    # Whoever reads the results will normalise them again, so they are made to survive that.
    model = defended(victim, "normalise")
    predicted = by_size(
        lambda clouds: logits_of(model, clouds), [f.cloud[0] for f in files]
    ).argmax(1)
    labels = _filled(predicted, options.label, classes) if options.label else predicted
    targets = _filled(predicted, options.target, classes) if options.target else None
    if targets is not None and (labels == targets).any():
        path = options.files[int((labels == targets).nonzero()[0])]
        raise InputError(f"{path}: the target {options.target!r} equals its label")

    rows: dict[int, dict[str, Any]] = {}
    shapes: list[dict[str, Any]] = []
    for size in dict.fromkeys(file.cloud.shape[1] for file in files):
        group = [i for i, file in enumerate(files) if file.cloud.shape[1] == size]
        clean, aims = (
            torch.cat([files[i].cloud for i in group]),
            None if targets is None else targets[group],
        )
        result = attack(model, clean, labels[group], options.method, aims, options.seed, **settings)
        measured = distances(result.points, clean)
        for j, i in enumerate(group):
            write_ply(f"{stems[i]}.clean.ply", files[i].original.numpy())
            write_ply(f"{stems[i]}.adversarial.ply", files[i].restored(result.points[j]))
            rows[i] = {
                "file": str(options.files[i]),
                "label": classes[labels[i]],
                "target": options.target or "",
                "predicted": classes[result.predicted[j]],
                "success": bool(result.success[j]),
                **{key: float(values[j]) for key, values in measured.items()},
            }
            if len(shapes) < 4:
                clouds = pictured(clean[j].numpy(), {options.method: result.points[j].numpy()})
                shapes.append(
                    {"title": "{label} to {predicted}".format(**rows[i]), "clouds": clouds}
                )
    summary = pd.DataFrame([rows[i] for i in sorted(rows)])
    write_text(options.out / "summary.csv", to_csv(summary))
    save_figure("examples", {"shapes": shapes}, options.out / "attack.png")
    print(summary.iloc[:, :8].to_string(index=False, float_format="%.3g"))
    print(f"Distances are in the unit ball. Files, summary.csv and attack.png: {options.out}")


def _filled(like: torch.Tensor, name: str, classes: list[str]) -> torch.Tensor:
    if name not in classes:
        raise unknown("class", name, classes)
    return torch.full_like(like, classes.index(name))


def _stems(files: list[Path], folder: Path) -> list[Path]:
    """A distinct start of a file name for each input, none of which is written over."""
    uses = Counter(path.stem.lower() for path in files)
    stems = [
        folder / (p.stem + f".{i}" * (uses[p.stem.lower()] > 1)) for i, p in enumerate(files, 1)
    ]
    written = {
        Path(f"{s}.{kind}.ply").resolve() for s in stems for kind in ("clean", "adversarial")
    }
    written.add((folder / "summary.csv").resolve())
    if clash := [path for path in files if path.resolve() in written]:
        raise InputError(f"{clash[0]}: would be written over; choose another --out")
    return stems
