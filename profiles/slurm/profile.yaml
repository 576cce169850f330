# snakemake report --profile profiles/slurm
executor: slurm
jobs: 50
local-cores: 2
latency-wait: 60
slurm-status-command: squeue  # works without accounting; sacct is lighter where it exists

# --- Your site: these lines are all that should need changing.
default-resources:
  slurm_partition: cpu
  # slurm_account: my-project
  mem_mb: 4000
  runtime: 30  # minutes
set-resources:
  lowpass: &gpu
    slurm_partition: gpu
    # gpu_model: h100
    runtime: 30

  # --- What each rule needs. Every rule here asks for one GPU; rendering stays on this node.
  select_shapes: *gpu
  evaluate: {<<: *gpu, runtime: 240}
  attack: {<<: *gpu, runtime: 720}
  train: {<<: *gpu, runtime: 1440}
  train_defense: {<<: *gpu, runtime: 480}

# The scheduler shares out cores and cards, so the limits of this node do not apply.
resources:
  gpu: 100000
  hardware_cores: 100000
