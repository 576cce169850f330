from pathlib import Path

from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.publish import render

    render(Path("results/published"), Path(snakemake.params.templates), Path("report/published"))
    print("Report: report/published/index.html")
