"""The `gpu` preset's jobs on 8 GB of a card: python -m benchmarks.memory [key=value ...]

Models, clouds and batches have their full size, but each loop ends after a few steps. The jobs
share one process, so the host memory is more than any of them needs.
"""

import resource
import sys
import time
from contextlib import chdir
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml

from gsda.data.adversarial import AdversarialSet, write_sets
from gsda.data.dataset import read_header, read_split
from gsda.settings.config import resolve
from gsda.settings.experiments import Plan, experiments_of, victims_in
from gsda.settings.study import Study
from gsda.stages import attack, data, evaluate, lowpass, restorer, train

CARD = 7.5e9  # what an 8 GB card has left beside the driver and a process's context
SUITES = "standard", "table7", "adaptive", "transforms"
SHORT = {
    "preset": "gpu",
    "data": "procedural",
    "train_shapes": 160,
    "test_shapes": 400,
    "epochs": 1,
    "defense_epochs": 1,
    "budget": {"rounds": 1, "steps": 4},
    "defense_options": {"if-defense": {"steps": 2}, "pointguard": {"votes": 256}},
}


def select_any(job, output):
    """Barely trained victims classify too few shapes correctly to fill a batch."""
    classes, test = read_header(job.data)["classes"], read_split(job.data, "test")
    points, labels, ids = (column[: job.shapes] for column in (test.points, test.labels, test.ids))
    chosen = AdversarialSet(points, None, labels, (labels + 1) % len(classes), ids, classes)
    write_sets(output, {"selection": chosen}, classes)


def jobs(study):
    """Each output that an evaluation may need, with the stage and the job that make it."""
    yield study.data, data.prepare, study.data_job()
    yield study.lowpass, lowpass.filter_data, study.lowpass_job()
    for victim in study.victims:
        plan = Plan(study, 0, victim)
        yield f"{study.folder(0, victim)}/selection.h5", select_any, study.select_job(0, victim)
        defended = [plan.on(defense=name) for name in plan.defenses]
        for one in [*map(plan.on, study.row(victim)), *defended]:
            yield one.model.weights, train.train, study.train_job(0, victim, one.model.training)
            if one.defense_weights:
                yield one.defense_weights, restorer.train, study.restorer_job(0, one.defense.name)
        for name, suite in [*product(study.attacks, SUITES), ("gsda++", "ablation")]:
            if any(plan.sets(name, suite)):
                yield plan.files(name, suite)[0], attack.attack, plan.attack_job(name, suite, 0)


def make(output, stage, job, makers):
    """Run a job after those that it needs, and print its row."""
    for needed in job.inputs():
        if not Path(needed).exists():
            make(needed, *makers[needed], makers)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    torch.cuda.empty_cache()
    before, start = torch.cuda.memory_reserved(), time.perf_counter()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    stage(job, output)
    card = (torch.cuda.max_memory_reserved() - before) / 1e9
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"| {output} | {card:.1f} | {host:.1f} | {time.perf_counter() - start:.1f} |", flush=True)


if __name__ == "__main__":
    given = {k: yaml.safe_load(v) for k, v in (arg.split("=", 1) for arg in sys.argv[1:])}
    study = Study(resolve(yaml.safe_load(Path("config.yaml").read_text()) | SHORT | given))
    if torch.cuda.is_available():
        spare = max(0, int(torch.cuda.mem_get_info()[0] - CARD))
        taken = torch.empty(spare, dtype=torch.uint8, device="cuda")
    print("| Output | Card, GB | Host, GB | Seconds |\n|---|--:|--:|--:|")
    makers = {output: maker for output, *maker in jobs(study)}
    with TemporaryDirectory() as scratch, chdir(scratch):
        for experiment in experiments_of(study):
            for victim in victims_in(study, experiment):
                job = Plan(study, 0, victim).evaluate_job(experiment)
                make(f"{experiment}.{victim}.json", evaluate.evaluate, job, makers)
