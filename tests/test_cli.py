import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gsda
from gsda.cli import main
from gsda.data.readers import read_exactly
from tests.conftest import ROOT


@pytest.fixture
def folder(tmp_path, monkeypatch, victim, shapes, known):
    """A model, and two files of one name: z up, in millimetres, far from the origin."""
    monkeypatch.chdir(tmp_path)
    gsda.save_model(victim, "model.safetensors", shapes.classes)
    for name, cloud in zip(["a dir", "b"], known[0].double().numpy(), strict=False):
        (tmp_path / name).mkdir()
        np.savetxt(f"{name}/scan.xyz", 500 * cloud[:, [0, 2, 1]] * [1, -1, 1] + 4e7)
    return tmp_path


def test_attack_writes_files_that_still_fool_the_model_when_read_again(folder, capsys):
    command = ["attack", "model.safetensors", "a dir/scan.xyz", "b/scan.xyz", "--up", "z"]
    assert main([*command, "--target", "sofa", "--set", "steps=200"]) == 0
    summary = pd.read_csv("adversarial/summary.csv")
    assert (summary.label.tolist(), summary.success.all()) == (["airplane", "bed"], True)
    moved = read_exactly("adversarial/scan.1.adversarial.ply") - read_exactly("a dir/scan.xyz")
    assert np.linalg.norm(moved) == pytest.approx(500 * summary.l2[0], rel=1e-3)
    assert (folder / "adversarial/attack.png").stat().st_size > 10_000
    capsys.readouterr()
    assert (
        main(["evaluate", "model.safetensors", "adversarial/scan.2.adversarial.ply", "--up", "z"])
        == 0
    )
    assert ",sofa," in capsys.readouterr().out


def test_spectrum(folder):
    assert main(["spectrum", "b/scan.xyz", "--keep", "30"]) == 0
    table = pd.read_csv("spectrum/scan.spectrum.csv")
    assert table.band.value_counts().to_dict() == {"low": 30, "middle": 33, "high": 33}
    assert table.frequency.is_monotonic_increasing


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("attack model.safetensors b/scan.xyz --target sofas", "did you mean 'sofa'"),
        ("attack model.safetensors b/scan.xyz --label bed --target bed", "equals its label"),
        ("attack model.safetensors b/scan.xyz --set step=1", "'step'"),
        ("attack b/scan.xyz b/scan.xyz", "b/scan.xyz: "),
        ("evaluate model.safetensors gone.ply", "gone.ply: "),
    ],
)
def test_mistakes_take_one_line(folder, capsys, command, message):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_init_writes_over_nothing(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_lays_out_a_working_study(tmp_path, source):
    """From the wheel this is a new user's first run: the whole default report."""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = str(tmp_path / "site")

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    pip, offline = (
        [sys.executable, "-m", "pip"],
        ["--no-deps", "--no-build-isolation", "--no-index"],
    )
    if source == "wheel":
        run(*pip, "wheel", *offline, ROOT)
    elif not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("needs a git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(*pip, "install", *offline, "--target", "site", package)
    assert str(tmp_path) in run(sys.executable, "-c", "import gsda; print(gsda.__file__)")
    run(tmp_path / "site/bin/gsda", "init", "my study")
    target = "report" if source == "wheel" else "published"
    run(sys.executable, "-m", "snakemake", "--cores", "8", target, cwd=tmp_path / "my study")
    (table,) = tmp_path.glob("my study/report/*/table8.txt")
    accuracies = [
        float(line.split("[")[0].split()[-1])
        for line in table.read_text().splitlines()
        if "[" in line
    ]
    assert len(accuracies) == 10
    assert min(accuracies) > 70


def test_a_process_that_has_loaded_triton_ends_in_silence():
    pytest.importorskip("triton")
    code = "from gsda.runtime.machine import collect_less; collect_less(); import triton"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""
