rule download:
    """The archive is no declared output: Snakemake would delete a user's copy if it failed."""
    output:
        touch(study.receipt),
    log:
        f"{LOGS}/download.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        **study.config.download.model_dump(),
    script:
        "../scripts/download.py"


rule dataset:
    """Clouds of one size, y up, in the unit ball."""
    input:
        get_inputs("data"),
    output:
        study.data,
    log:
        f"{LOGS}/dataset.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
    params:
        job=get_description("data"),
    script:
        "../scripts/dataset.py"


rule lowpass:
    """The low-pass version of every cloud."""
    input:
        get_inputs("lowpass"),
    output:
        study.lowpass,
    log:
        f"{LOGS}/lowpass.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("lowpass"),
    script:
        "../scripts/lowpass.py"
