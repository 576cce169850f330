from gsda.runtime.job import running
from gsda.settings.jobs import LowpassJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.lowpass import filter_data

    filter_data(LowpassJob.model_validate_json(snakemake.params.job), snakemake.output[0])
