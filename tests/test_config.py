import os
import subprocess
import sys
import tempfile

import pytest
import yaml

import gsda
from gsda.runtime.machine import WORKFLOW, own_card
from gsda.settings.config import resolve
from gsda.settings.experiments import Plan, experiments_of, victims_in
from gsda.settings.registry import ATTACKS, DEFENSES, TRAININGS
from gsda.settings.study import Study
from tests.conftest import ROOT

CONFIG = yaml.safe_load((ROOT / "config.yaml").read_text())


def study(**changes):
    return Study(resolve(CONFIG | changes))


@pytest.mark.parametrize("preset", CONFIG["presets"])
def test_every_cell_of_every_preset_is_made_by_some_job(preset):
    whole = study(preset=preset)
    assert len(experiments_of(whole)) == 7
    for experiment in experiments_of(whole):
        plan = Plan(whole, 0, victims_in(whole, experiment)[0])
        for cell in plan.evaluate_job(experiment).cells:
            if cell.files:
                suite = cell.files[0].rpartition("/")[2].partition("-")[0]
                assert cell.set_name in [one.name for one in plan.sets(cell.attack, suite)]


def test_defaults_follow_the_goal_and_give_way_to_the_users():
    assert study().attack("gsda-min").options["hausdorff"] == 100
    options = (
        study(targets=0, attack_options={"gsda-min": {"chamfer": 2}}).attack("gsda-min").options
    )
    assert (options["chamfer"], options["hausdorff"]) == (2, 15)


def test_the_paper_preset_is_the_papers_protocol():
    paper = study(preset="paper")
    options = paper.attack("gsda++").options
    assert (paper.config.shapes * paper.config.targets, options["rounds"], options["steps"]) == (
        2250,
        10,
        500,
    )


def test_defended_victims_share_the_controls_seed_and_not_the_attacked_ones():
    jobs = [
        study().train_job(0, "pointnet", t) for t in ("clean", "control", "lowpass", "spectral-at")
    ]
    assert [job.seed for job in jobs] == [1, 0, 0, 0]


def test_runs_never_share_a_folder(tmp_path):
    for parent in "ab":
        (tmp_path / parent / "data").mkdir(parents=True)
    sources = ["procedural", "modelnet40", str(tmp_path / "a/data"), str(tmp_path / "b/data")]
    assert (
        len({study(preset=p, data=data).results for p in CONFIG["presets"] for data in sources})
        == 16
    )


def test_numbers_that_arrive_as_text():
    options = (
        study(budget={"steps": "7"}, attack_options={"gsda": {"lr": "1e-3"}}).attack("gsda").options
    )
    assert (options["steps"], options["lr"]) == (7, 0.001)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 3}, "unknown key 'epoch'; did you mean 'epochs'"),
        ({"adaptive": {"draw": 3}}, "adaptive.draw"),
        ({"preset": "fast"}, "unknown preset"),
        ({"points": 20_000}, "points: "),
        ({"victims": ["pointnet2"]}, "in victims 'pointnet2'"),
        ({"seeds": [1, 1]}, "seeds: 1 is listed twice"),
        ({"attack_options": {"gsda++": {"beta3": 1}}}, r"attack_options.gsda\+\+: .*beta3"),
        ({"budget": {"step": 1}}, "budget: .*'step'"),
        ({"ablations": {"band": ["top"]}}, "ablations: band"),
        ({"ablations": {"keep": [400]}}, "ablations: keep=400 exceeds points=128"),
        ({"data": "nowhere"}, "data: 'nowhere' does not exist"),
        ({"run": "published"}, "run: "),
        ({"run": "../up"}, "run: "),
        ({"own_attacks": {"gsda": "a:b"}}, "is taken"),
    ],
)
def test_mistakes_are_named_in_one_line(change, message):
    with pytest.raises(gsda.InputError, match=message) as caught:
        study(**change)
    assert "\n" not in str(caught.value)


def test_planning_and_reporting_never_import_torch():
    modules = "gsda.cli, gsda.settings.experiments, gsda.runtime.job"
    modules += ", gsda.stages.publish, gsda.stages.provenance"
    code = f"import sys, {modules}; print({{'torch', 'snakemake'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_jobs_take_different_cards(monkeypatch):
    def offer():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "pretend-a,pretend-b")
        return own_card()

    with offer():
        first = os.environ["CUDA_VISIBLE_DEVICES"]
        with offer():
            assert {first, os.environ["CUDA_VISIBLE_DEVICES"]} == {"pretend-a", "pretend-b"}
    with offer():
        assert os.environ["CUDA_VISIBLE_DEVICES"] == first


def test_workflows_do_not_wait_for_each_other_on_a_schedulers_card(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv(WORKFLOW, "1")
    with own_card():
        monkeypatch.setenv(WORKFLOW, "2")
        with own_card():
            assert len(list(tmp_path.glob("*.lock"))) == 2


@pytest.mark.parametrize("table", [ATTACKS, DEFENSES, TRAININGS])
def test_every_default_can_be_given_as_an_option(table):
    for method in table.values():
        assert method.options(method.defaults) == method.defaults
