rule train:
    """One victim under one training."""
    input:
        get_inputs("train"),
    output:
        f"{VICTIM}/{{training}}.safetensors",
    log:
        f"{LOGS}/train/{{victim}}.{{training}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        hardware_cores=get_threads,
        gpu=1,
    params:
        job=get_description("train"),
    script:
        "../scripts/train.py"
