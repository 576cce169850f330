from gsda.runtime.job import running
from gsda.settings.jobs import TrainJob
from gsda.stages.train import train

with running(snakemake.log[0], gpu=True):
    train(TrainJob.model_validate_json(snakemake.params.job), snakemake.output[0])
