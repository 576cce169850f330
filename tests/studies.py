"""Small studies in folders of their own, run by the real Snakemake."""

import os
import re
import shutil
import subprocess
import sys

import yaml

from gsda.cli import main
from tests.conftest import ROOT

TINY = {
    "run": "tiny",
    "points": 64,
    "train_shapes": 320,
    "test_shapes": 40,
    "epochs": 4,
    "victims": ["pointnet"],
    "trainings": ["lowpass"],
    "attacks": ["gsda++"],
    "shapes": 3,
    "targets": 2,
    "budget": {"rounds": 1, "steps": 20},
}


class Folder:
    def __init__(self, path, **config):
        assert main(["init", str(path)]) == 0
        shutil.copytree(ROOT / "examples", path / "examples")
        self.path, self.results, self.report = path, path / "results/tiny", path / "report/tiny"
        self.environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
        self.environment["CUDA_VISIBLE_DEVICES"] = ""  # exact repeats are promised on a CPU
        (path / "study.yaml").write_text(yaml.safe_dump(TINY | config))

    def command(self, *arguments):
        return [
            sys.executable,
            "-m",
            "snakemake",
            "--configfile",
            "study.yaml",
            "--cores",
            "8",
            *arguments,
        ]

    def snakemake(self, *arguments, fails=False, within=()):
        run = subprocess.run(
            [*within, *self.command(*arguments)], cwd=self.path, env=self.environment, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=1200,
        )  # fmt: skip
        assert bool(run.returncode) == fails, run.stdout[-6000:]
        return run.stdout

    def stale(self, *arguments):
        """The outputs that a run would make again."""
        return " ".join(
            re.findall(r"^    output: (.*)", self.snakemake("-n", *arguments), re.MULTILINE)
        )
