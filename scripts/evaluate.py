from gsda.runtime.job import running
from gsda.settings.jobs import EvaluateJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.evaluate import evaluate

    evaluate(EvaluateJob.model_validate_json(snakemake.params.job), snakemake.output[0])
