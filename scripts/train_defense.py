from gsda.runtime.job import running
from gsda.settings.jobs import RestorerJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.restorer import train

    train(RestorerJob.model_validate_json(snakemake.params.job), snakemake.output[0])
