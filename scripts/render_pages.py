from gsda.runtime.job import running

with running(snakemake.log[0]):
    from gsda.stages.report import pages

    given, params = snakemake.input, snakemake.params
    shown = given.examples, given.tables, given.figures
    pages(given.records, given.provenance, *shown, params.templates, params.folder)
