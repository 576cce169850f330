from pathlib import Path

from gsda.runtime.job import running
from gsda.stages.publish import render

with running(snakemake.log[0]):
    render(Path("results/published"), Path(snakemake.params.templates), Path("report/published"))
    print("Report: report/published/index.html")
