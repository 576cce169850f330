from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.report import table

    given, params = snakemake.input, snakemake.params
    table(
        snakemake.wildcards.table, given.records, given.provenance, params.templates, params.folder
    )
