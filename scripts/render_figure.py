from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.report import figure

    figure(snakemake.wildcards.figure, snakemake.input, snakemake.output)
