import os
import re
import shutil
import subprocess
from tempfile import TemporaryDirectory

import pytest

from tests.conftest import ROOT
from tests.studies import Folder


def test_the_profile_on_a_real_slurm(tmp_path):
    if not shutil.which("sbatch") or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs SLURM, and root for a network namespace")
    study = Folder(tmp_path, trainings=[], threads=2)
    eager = [
        "--slurm-init-seconds-before-status-checks",
        "2",
        "--seconds-between-status-checks",
        "1",
    ]
    with TemporaryDirectory() as folder:  # a short path, for the sockets
        cluster = ["unshare", "-n", "bash", ROOT / "tests/slurm.sh", folder]
        cluster += ["taskset", "-c", str(min(os.sched_getaffinity(0)))]  # a small login node
        output = study.snakemake(
            "comparison", "--profile", "profiles/slurm", *eager, within=cluster
        )
    assert "GSDA++" in (study.report / "comparison.tex").read_text()
    jobs = {
        re.search(r"Comment=rule_(\w+?)(_wildcards|\s)", line)[1]: line
        for line in re.findall(r"^JobId=.*", output, re.MULTILINE)
    }
    assert set(jobs) == {"dataset", "train", "select_shapes", "attack", "evaluate"}
    for wanted in (
        "Partition=gpu",
        "gpu:1",
        "TimeLimit=12:00:00",
        "CPUs/Task=2",
        "MinMemoryNode=4000M",
    ):
        assert wanted in jobs["attack"]
    assert "gpu" not in re.search(r"Partition=.*Command=", jobs["dataset"])[0]
