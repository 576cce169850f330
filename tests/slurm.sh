#!/usr/bin/env bash
# slurm.sh DIR COMMAND...: runs COMMAND beside a one-node SLURM with two pretend GPUs, then prints
# its jobs. Needs root, and a network namespace of its own: the daemons listen on every interface.
set -euo pipefail
dir=$1 host=$(hostname -s)
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir -p "$dir"/{state,spool,bin}
touch "$dir"/gpu{0,1}
echo "Name=gpu File=$dir/gpu[0-1]" >"$dir/gres.conf"
export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
MinJobAge=3600
ReturnToService=2
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=cpu Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
CONF

# Snakemake's plugin drops SLURM_CONF before it calls srun.
printf '#!/bin/sh\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v srun)" >"$dir/bin/srun"
chmod +x "$dir/bin/srun"
export PATH=$dir/bin:$PATH:/usr/sbin

trap 'kill $(jobs -p); wait' EXIT
(umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
munged -F -f --socket="$dir/munge.sock" --key-file="$dir/munge.key" --pid-file="$dir/munge.pid" \
    --seed-file="$dir/munge.seed" &>"$dir/munge.log" &
for _ in {1..100}; do [ -S "$dir/munge.sock" ] && break || sleep 0.1; done
slurmctld -D &>"$dir/controller.log" &
slurmd -D &>"$dir/node.log" &
for _ in {1..60}; do sinfo -h -o %t | grep -q idle && break || sleep 0.5; done

"$@"
scontrol --oneliner show job
