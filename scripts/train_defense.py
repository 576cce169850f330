from gsda.runtime.job import running
from gsda.settings.jobs import RestorerJob
from gsda.stages.restorer import train

with running(snakemake.log[0], gpu=True):
    train(RestorerJob.model_validate_json(snakemake.params.job), snakemake.output[0])
