from gsda.runtime.job import running
from gsda.settings.jobs import TrainJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.train import train

    train(TrainJob.model_validate_json(snakemake.params.job), snakemake.output[0])
