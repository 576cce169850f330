"""The committed tables, and the figures in the README, follow from the committed records."""

import re
import shutil

import pytest

from gsda.reporting.records import Records
from gsda.reporting.tables import BUILDERS
from gsda.settings.registry import ATTACKS, DEFENSES, TABLES
from gsda.stages.publish import render
from tests.conftest import ROOT

RESULTS, REPORT = ROOT / "results/published", ROOT / "report/published"


def markdown(name, columns):
    """Those columns of a published table, as the README shows them."""
    table = BUILDERS[name](
        Records.read(list(RESULTS.glob("records/*.json")), RESULTS / "provenance.json")
    )
    groups = [heading for heading, span in table.groups for _ in range(span)]
    headings = table.columns[: table.labels] + groups if groups else table.columns
    rows = [headings, ["---"] * len(headings), *(row for _, row in table.body())]
    return "".join(f"| {' | '.join(str(row[i]) for i in columns)} |\n" for row in rows)


SHOWN = {
    "table7": [0, 1, 2, 3, 5, 7, 9],
    "table7-confident": [0, 1, 2, 3, 5, 7],
    "table8": range(4),
    "claims": range(2),
}


def test_the_committed_tables_follow_from_the_committed_records(tmp_path):
    shutil.copytree(RESULTS, tmp_path / "results")
    render(tmp_path / "results", ROOT / "report/templates", tmp_path / "report")
    fresh, committed = (
        {path.name: path.read_text() for path in folder.glob("*.tex")}
        for folder in (tmp_path / "report", REPORT)
    )
    assert {"table7.tex", "table8.tex"} <= set(committed)
    assert fresh == committed
    assert (tmp_path / "results/metrics.csv").read_text() == (RESULTS / "metrics.csv").read_text()


@pytest.mark.parametrize("name", SHOWN)
def test_the_readme_shows_the_published_figures(name):
    assert markdown(name, SHOWN[name]) in (ROOT / "README.md").read_text()


def test_the_published_files_stay_under_5_mb():
    assert (
        sum(path.stat().st_size for folder in (RESULTS, REPORT) for path in folder.rglob("*")) < 5e6
    )


def test_the_api_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["adaptive"].points.shape == (2, 256, 3)


def test_the_manual_names_every_method_and_target():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    names = [*ATTACKS, *DEFENSES, *(table.replace("-", "_") for table in TABLES)]
    assert [name for name in names if f"`{name}`" not in manual] == []
