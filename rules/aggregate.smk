rule evaluate:
    """The records of one experiment on one victim, from the saved clouds."""
    input:
        get_inputs("evaluate"),
    output:
        f"{RESULTS}/records/{{experiment}}.{{victim}}.seed{{seed}}.json",
    log:
        f"{LOGS}/evaluate/{{experiment}}.{{victim}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("evaluate"),
    script:
        "../scripts/evaluate.py"


rule collect_examples:
    """The clouds and spectra that the report pictures."""
    input:
        get_inputs("examples"),
    output:
        f"{RESULTS}/examples.json",
    log:
        f"{LOGS}/examples.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
    params:
        job=get_description("examples"),
    script:
        "../scripts/collect_examples.py"


rule provenance:
    """The data, device, code and settings of the run."""
    input:
        data=study.data,
        weights=study.model(study.config.seeds[0], study.main_victims[0]).weights,
    output:
        PROVENANCE,
    log:
        f"{LOGS}/provenance.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        study=lambda wildcards: json.dumps(
            {"scope": study.scope(), "config": study.config.model_dump()}
        ),
        code=package_digest(),
    script:
        "../scripts/provenance.py"


rule metrics:
    """Every number of the run, or of one table, as tidy CSV."""
    input:
        lambda wildcards: records_of(
            study, [wildcards.part[1:]] if wildcards.part else EXPERIMENTS
        ),
    output:
        f"{RESULTS}/metrics{{part}}.csv",
    log:
        f"{LOGS}/metrics{{part}}.log",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        hardware_cores=1,
    params:
        code=REPORTING_CODE,
    script:
        "../scripts/metrics.py"
