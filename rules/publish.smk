# None of these has an output, so each runs whenever it is asked for.


rule publish:
    """Merge this run's records into results/published."""
    input:
        records=records_of(study, EXPERIMENTS),
        provenance=PROVENANCE,
    log:
        f"{LOGS}/publish.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    script:
        "../scripts/publish.py"


rule published:
    """Render report/published from the published records alone."""
    log:
        "results/logs/published.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        templates=TEMPLATES,
    script:
        "../scripts/published.py"


rule compare:
    """Set this run beside the published one, cell by cell."""
    input:
        records_of(study, EXPERIMENTS),
    log:
        f"{LOGS}/compare.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        table=lambda wildcards: f"{RESULTS}/against-published.csv",
    script:
        "../scripts/compare.py"
