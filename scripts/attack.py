from gsda.runtime.job import running
from gsda.settings.jobs import AttackJob

with running(snakemake.log[0], gpu=True):
    from gsda.stages.attack import attack

    attack(AttackJob.model_validate_json(snakemake.params.job), snakemake.output[0])
