from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.report import metrics

    metrics(snakemake.input, snakemake.output[0])
