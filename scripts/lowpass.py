from gsda.runtime.job import running
from gsda.settings.jobs import LowpassJob
from gsda.stages.lowpass import filter_data

with running(snakemake.log[0], gpu=True):
    filter_data(LowpassJob.model_validate_json(snakemake.params.job), snakemake.output[0])
