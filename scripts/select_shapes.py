from gsda.runtime.job import running
from gsda.settings.jobs import SelectJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.select import select

    select(SelectJob.model_validate_json(snakemake.params.job), snakemake.output[0])
