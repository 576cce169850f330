"""One whole study, with a user's own data, model, attack and defense under awkward names."""

import html
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import gsda
from gsda.cli import main
from gsda.data.adversarial import read_set
from gsda.data.procedural import sample_shape
from tests.conftest import ROOT
from tests.studies import Folder

CLASSES = {"=1+1": "airplane", "<b>": "bottle", "chaise é": "chair", "a_b & 50% {x}": "table"}
VICTIM, ATTACK, DEFENSE = "a_b & 50% $(touch ran) {net}", "=1+1", "<b>chaise é"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    example = yaml.safe_load((ROOT / "examples/my_study.yaml").read_text())
    names = {"own_victims": VICTIM, "own_attacks": ATTACK, "own_defenses": DEFENSE}
    study = Folder(
        tmp_path_factory.mktemp("workflow") / "my study",
        **{key: {name: next(iter(example[key].values()))} for key, name in names.items()},
        data="my data",
        defenses=["sor"],
        adaptive={"attacks": ["gsda++"], "shapes": 2, "budget": {"steps": 5}},
        ablations={"k": [5], "keep": [], "terms": [], "beta2": [], "band": []},
    )
    rng = np.random.default_rng(0)
    for name, shape in CLASSES.items():
        for split, count in ("train", 80), ("test", 6):
            (folder := study.path / "my data" / name / split).mkdir(parents=True)
            for i in range(count):
                np.save(folder / f"{i}.npy", sample_shape(shape, 64, rng))
    # A copy of the package, whose code the tests can edit.
    shutil.copytree(ROOT / "gsda", study.path / "package/gsda")
    study.environment["PYTHONPATH"] = str(study.path / "package")
    study.output = study.snakemake("report")
    return study


def test_the_run_ends_with_the_tables_and_a_second_does_nothing(study):
    assert re.search(
        r"Table VII\..*Table VIII\..*Report: report/tiny/index.html", study.output, re.DOTALL
    )
    assert "Nothing to be done" in study.snakemake("report")


def test_jobs_are_held_to_the_cores_at_hand(study):
    running = np.cumsum(
        [
            1 if "localrule" in event else -1
            for event in re.findall(r"\nlocalrule |\nFinished jobid", study.output)
        ]
    )
    assert running.max() <= len(os.sched_getaffinity(0))


def test_jobs_start_together_on_a_lone_card_but_take_turns(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    study = Folder(tmp_path, trainings=[], seeds=[0, 1], threads=1)
    study.environment["CUDA_VISIBLE_DEVICES"] = "pretend"
    (tmp_path / "scripts/train.py").write_text(
        "import time\n"
        "from gsda.runtime.job import running\n"
        "with running(snakemake.log[0], gpu=True), open(snakemake.output[0], 'w') as file:\n"
        "    print(time.time(), file=file)\n"
        "    time.sleep(4)\n"
        "    print(time.time(), file=file)\n"
    )
    made = [f"results/tiny/seed{seed}/pointnet/clean.safetensors" for seed in (0, 1)]
    events = re.findall(r"\nlocalrule train|\nFinished.*train", study.snakemake(*made))
    assert events[0] == events[1]
    first, second = sorted(np.loadtxt(tmp_path / name).tolist() for name in made)
    assert first[1] <= second[0]


def test_metrics_come_from_the_saved_clouds(study):
    folder = study.results / "seed0/pointnet"
    saved, metrics = (
        read_set([folder / "gsda++/table7-0.h5"], "confident"),
        pd.read_csv(study.results / "metrics.csv"),
    )
    predicted = gsda.load_model(folder / "control.safetensors")(
        torch.from_numpy(saved.adversarial)
    ).argmax(1)
    cell = metrics.query(
        "victim == 'pointnet' and attack == 'gsda++' and threat == 'control'"
        " and variant == 'confident'"
    )
    values = cell.set_index("metric").value
    assert values.success == pytest.approx((predicted.numpy() == saved.targets).mean(), abs=1e-5)
    assert values.misclassified == pytest.approx(
        (predicted.numpy() != saved.labels).mean(), abs=1e-5
    )
    assert (values.clean_accuracy, set(cell.n)) == (1, {6})
    provenance = json.loads((study.results / "provenance.json").read_text())
    assert provenance["classes"] == sorted(CLASSES)
    assert {"preset", "dataset", "device", "config", "data_hash", "code", "versions"} <= set(
        provenance
    )


def test_names_stay_text(study):
    metrics, page = (
        pd.read_csv(study.results / "metrics.csv"),
        (study.report / "index.html").read_text(),
    )
    assert set(metrics[metrics.victim == VICTIM].experiment) == set(metrics.experiment)
    assert (f"'{ATTACK}" in set(metrics.attack), DEFENSE in set(metrics.defense)) == (True, True)
    assert all(html.escape(name) in page for name in (VICTIM, ATTACK, DEFENSE))
    assert "<b>chaise" not in page
    assert "<b> to" not in page
    assert not (study.path / "ran").exists()


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX"
)
def test_the_pdf_prints_the_names(study):
    text = subprocess.check_output(
        ["pdftotext", "-layout", study.report / "report.pdf", "-"], text=True
    )
    assert all(name in " ".join(text.split()) for name in (VICTIM, ATTACK, DEFENSE, "Table VIII"))


PROBE = """<script>
const pictures = () => canvases.map((canvas) => canvas.toDataURL());
const before = pictures();
canvases[0].dispatchEvent(new PointerEvent("pointermove", { buttons: 1, movementX: 40 }));
const turned = pictures().map((picture, i) => picture != before[i]);
document.title = `turned ${turned}, ${byId("shape").value}`;
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_dragging_turns_both_clouds(study, tmp_path):
    page = (study.report / "index.html").read_text()
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)
    (tmp_path / "index.html").write_text(page + PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.check_output(
        [*command, (tmp_path / "index.html").as_uri()], text=True, timeout=120
    )
    assert "<title>turned true,true, &lt;b&gt; to " in dom


@contextmanager
def edited(path):
    before, times = path.read_bytes(), path.stat()
    try:
        path.write_bytes(before + b"\n")
        yield
    finally:
        path.write_bytes(before)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(
    ("file", "again", "kept"),
    [
        (
            "package/gsda/attacks/spectral.py",
            ["gsda++/standard", "table7.tex"],
            ["safetensors", "/1-1-"],
        ),
        ("package/gsda/attacks/engine.py", ["gsda++/standard"], ["safetensors"]),
        ("package/gsda/models/pointnet.py", ["pointnet/clean.safetensors"], ["data.h5", "/a-b-50"]),
        (
            "package/gsda/reporting/tables/shared.py",
            ["table7.tex"],
            [".h5", "safetensors", "records/"],
        ),
        ("report/templates/table.tex.j2", ["table7.tex"], ["results/"]),
        ("examples/my_code.py", ["clean.safetensors"], ["pointnet/clean.safetensors"]),
        ("my data/<b>/train/0.npy", ["data.h5", "pointnet/clean.safetensors"], []),
    ],
)
def test_an_edit_reruns_what_depends_on_it_and_no_more(study, file, again, kept):
    with edited(study.path / file):
        stale = study.stale("report")
    assert [part for part in again if part not in stale] == []
    assert [part for part in kept if part in stale] == []


def test_a_setting_reruns_its_attack_and_no_training(study):
    stale = study.stale("report", "--config", "attack_options={gsda++: {beta2: 2}}")
    assert "gsda++/standard" in stale
    assert "safetensors" not in stale
    assert "/1-1-" not in stale


def test_a_typo_stops_the_run_in_one_line(study):
    output = study.snakemake("report", "--config", "epocs=3", fails=True)
    assert "unknown key 'epocs'; did you mean 'epochs'?" in output
    assert "Traceback" not in output


def test_lint_and_snakemakes_own_report(study):
    assert "good condition" in study.snakemake("--lint")
    study.snakemake("report", "--report", "snakemake.html")
    assert (study.path / "snakemake.html").stat().st_size > 100_000


def test_runs_merge_when_published_and_compare_with_it(study):
    main = (study.path / "results/published/provenance.json").read_text()
    study.snakemake("publish")  # of another preset than the shipped run
    assert (study.path / "results/published/provenance.json").read_text() == main
    assert (study.path / "results/published/preset-quick/provenance.json").exists()
    assert re.search(r"(\d+) of \1 shared cells agree", study.snakemake("compare"))

    shutil.rmtree(study.path / "results/published")
    study.snakemake("publish", "--config", "experiments=[table7]")
    study.snakemake("publish", "--config", "experiments=[table8]")
    assert "report/quick" not in study.snakemake("published")
    for name in ("table7.tex", "table8.tex"):
        assert (study.path / "report/published" / name).read_text() == (
            study.report / name
        ).read_text()
    merged = json.loads((study.path / "results/published/provenance.json").read_text())
    assert len(merged["earlier_runs"]) == 1


def test_the_command_line_takes_a_runs_files(study, tmp_path, capsys):
    folder = study.results / "seed0/pointnet"
    assert (
        main(["export", str(folder / "gsda++/standard-0.h5"), "-o", str(tmp_path / "a.npz")]) == 0
    )
    assert main(["evaluate", str(folder / "clean.safetensors"), str(tmp_path / "a.npz")]) == 0
    printed = float(re.search(r",success,([\d.]+)", capsys.readouterr().out)[1])
    metrics = pd.read_csv(study.results / "metrics.csv").query(
        "experiment == 'comparison' and metric == 'success'"
    )
    assert printed == metrics.query("victim == 'pointnet' and attack == 'gsda++'").value.item()
