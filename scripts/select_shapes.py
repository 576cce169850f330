from gsda.runtime.job import running
from gsda.settings.jobs import SelectJob
from gsda.stages.select import select

with running(snakemake.log[0], gpu=True):
    select(SelectJob.model_validate_json(snakemake.params.job), snakemake.output[0])
