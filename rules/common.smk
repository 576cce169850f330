import json
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from gsda.runtime import machine
from gsda.settings.config import resolve
from gsda.settings.errors import InputError
from gsda.settings.experiments import Plan, experiments_of, records_of
from gsda.settings.fingerprint import code_digest, package_digest
from gsda.settings.registry import FIGURES, TABLES, shown
from gsda.settings.study import Study

try:
    study = Study(resolve(config))
    study.check_code()
except InputError as error:
    sys.exit(f"InputError in the config: {error}")

RESULTS, REPORT = study.results, study.report
VICTIM = f"{RESULTS}/seed{{seed}}/{{victim}}"
LOGS = f"{RESULTS}/logs"
ENVIRONMENT = os.path.join(workflow.basedir, "envs", "gsda.yaml")
TEMPLATES = os.path.join(workflow.basedir, "report", "templates")
EXPERIMENTS = experiments_of(study)
PROVENANCE = f"{RESULTS}/provenance.json"
REPORTING_CODE = code_digest(["gsda.stages.report"])

# Snakemake believes --cores and counts no GPUs. These limits hold jobs to the hardware;
# --resources overrides them, as the SLURM profile does. Each card has a second job, which
# starts up and then waits for its turn.
workflow.global_resources.setdefault("hardware_cores", machine.cores())
workflow.global_resources.setdefault("gpu", 2 * len(machine.cards()))
os.environ[machine.WORKFLOW] = str(os.getpid())

# Left alone, glibc hands each step's large tensors back to the system and faults them in again,
# which costs DGCNN and PointNet++ a quarter of their time on a CPU.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**28))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))


wildcard_constraints:
    seed=r"\d+",
    shard=r"\d+",
    victim=r"[^/.]+",
    attack=r"[^/.]+",
    training=r"[^/.]+",
    suite=r"[a-z7]+",
    experiment=r"[a-z78]+",
    defense=r"[^/.]+",
    table="|".join(TABLES),
    figure="|".join(FIGURES),
    part="|-table7|-table8",


@cache
def plan(seed, victim):
    return Plan(study, int(seed), study.names[victim])


JOBS = {
    "data": study.data_job,
    "lowpass": study.lowpass_job,
    "train": lambda seed, victim, training: study.train_job(
        int(seed), study.names[victim], training
    ),
    "restorer": lambda seed, defense: study.restorer_job(int(seed), defense),
    "select": lambda seed, victim: study.select_job(int(seed), study.names[victim]),
    "attack": lambda seed, victim, attack, suite, shard: plan(seed, victim).attack_job(
        study.names[attack], suite, int(shard)
    ),
    "evaluate": lambda seed, victim, experiment: plan(seed, victim).evaluate_job(
        experiment
    ),
    "examples": lambda: Plan(
        study, study.config.seeds[0], study.side_victims[0]
    ).examples_job(),
}


@cache
def get_job(kind, **wildcards):
    return JOBS[kind](**wildcards)


def get_threads(wildcards):
    """Cut to this machine's cores, unless jobs run elsewhere, which parsing does not yet know."""
    if workflow.non_local_exec or workflow.remote_exec:
        return study.config.threads
    return min(study.config.threads, machine.cores())


def get_inputs(kind):
    return lambda wildcards: sorted(set(get_job(kind, **wildcards).inputs()))


def get_description(kind):
    return lambda wildcards: get_job(kind, **wildcards).model_dump_json()


def get_records(experiments):
    """The records of those experiments that the config has, or of the only one named."""
    if experiments == ["examples"]:
        return [f"{RESULTS}/examples.json"]
    wanted = [e for e in experiments if e in EXPERIMENTS or len(experiments) == 1]
    return records_of(study, wanted)


def get_shown(outputs):
    """The tables or figures for which the config has records."""
    return shown(outputs, EXPERIMENTS + ["examples"] * ("comparison" in EXPERIMENTS))


def get_targets():
    """The files that each table's or figure's own target asks for."""
    targets = {f"figure_{name}": [f"{REPORT}/{name}.pdf"] for name in FIGURES}
    targets |= {name.replace("-", "_"): [f"{REPORT}/{name}.tex"] for name in TABLES}
    targets["table7"] += targets["table7_confident"] + targets["table7_distortion"]
    for name in ("table7", "table8"):
        targets[name].append(f"{RESULTS}/metrics-{name}.csv")
    return targets


def get_templates(*names):
    return [os.path.join(TEMPLATES, name) for name in names]


def print_summary():
    """Tables VII and VIII of this run, if it has them, and where they are."""
    texts = [Path(REPORT, f"{name}.txt") for name in ("table7", "table8")]
    for text in filter(Path.exists, texts):
        print(f"\n{text.read_text(encoding='utf-8')}")
    pages = [Path(REPORT, name) for name in ("index.html", "report.pdf")]
    for place in list(filter(Path.exists, pages)) or filter(
        Path.exists, [Path(REPORT)]
    ):
        print(f"Report: {place}")
