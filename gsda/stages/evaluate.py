"""The records of one experiment on one victim."""

from typing import Any

import torch

from gsda.data.adversarial import read_set
from gsda.data.dataset import balanced_rows, read_header, read_split
from gsda.defenses.gvg import GatherVectors
from gsda.defenses.pointguard import PointGuard, certified_size, vote_gap
from gsda.evaluation.judge import Columns, energy, judged, measured, predictions, rounded
from gsda.runtime.batches import default_device, device_name, mapped
from gsda.runtime.files import weights_header, write_json
from gsda.runtime.machine import versions
from gsda.runtime.progress import progress
from gsda.settings.jobs import Cell, EvaluateJob
from gsda.stages.pipelines import assembled

_FRESH = 1_000_003  # added to the seed, so that no attack has seen a defense's draws


def evaluate(job: EvaluateJob, output: str) -> None:
    header = read_header(job.data)
    models: dict[str, Any] = {}
    distortions: dict[tuple[str, str], Columns] = {}
    cells = []
    for cell in progress(job.cells, f"evaluating {job.experiment}"):
        pipeline, key = cell.tested_on, cell.tested_on.model_dump_json()
        if key not in models:
            models[key] = assembled(pipeline, header["classes"], job.seed + _FRESH)
        guard = pipeline.defense or pipeline.model.guard
        record: dict[str, Any] = {
            "victim": pipeline.model.victim,
            "training": pipeline.model.training,
            "defense": guard.name if guard else "none",
            "source": cell.source or pipeline.model.victim,
            **cell.model_dump(include={"attack", "threat", "variant"}),
        }
        if not cell.files:
            cells.append(record | _on_test_set(job, cell, models[key]))
            continue
        one, which = read_set(cell.files, cell.set_name), (cell.files[0], cell.set_name)
        if cell.measured and which not in distortions:
            distortions[which] = measured(one)
        rows = judged(models[key], one, **cell.after.model_dump())
        record |= one.notes | {"rows": rows | (distortions[which] if cell.measured else {})}
        cells.append(record | ({"energy": energy(one)} if job.experiment == "comparison" else {}))
    model = job.cells[0].tested_on.model
    provenance = {
        "preset": job.preset,
        **header,
        "width": None if model.own else model.width,
        "epochs": len(weights_header(model.weights)["history"]),
        "device": device_name(),
        "code": job.code,
        "versions": versions(),
    }
    content = {"experiment": job.experiment, "seed": job.seed, "cells": cells}
    write_json(output, "records", {"provenance": provenance, **content}, separators=(",", ":"))


def _on_test_set(job: EvaluateJob, cell: Cell, model: Any) -> dict[str, Any]:
    test, pipeline = read_split(job.data, "test"), cell.tested_on
    rows = balanced_rows(test.labels, cell.shapes)
    clouds = test.points[rows]
    columns: Columns = {"shape": rows.tolist(), "label": test.labels[rows].tolist()}
    record = {"rows": columns, "history": weights_header(pipeline.model.weights)["history"]}
    with torch.no_grad():
        points = torch.from_numpy(clouds).to(default_device())
        if isinstance(model, PointGuard):
            counts = mapped(model.counts, points).round().cpu().numpy()
            sizes = [certified_size(gap, clouds.shape[1], model.subset) for gap in vote_gap(counts)]
            columns |= {"predicted": counts.argmax(1).tolist(), "certified": sizes}
            return record | {"options": {"subset": model.subset, "votes": model.votes}}
        if isinstance(model, GatherVectors):
            errors = mapped(
                lambda x: torch.stack(model.logits_and_errors(x)[1:], 1).mean(2), points
            )
            record["errors"] = {"trained": rounded(errors[:, 0]), "nothing": rounded(errors[:, 1])}
    if pipeline.defense_weights:
        stored = weights_header(pipeline.defense_weights)["errors"]
        record["errors"] = {key: rounded(values) for key, values in stored.items()}
    columns["predicted"] = predictions(model, clouds)
    return record
