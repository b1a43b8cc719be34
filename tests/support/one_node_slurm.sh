#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm on loopback, and stops it afterwards. As root:
#   apt install munge slurmctld slurmd slurm-client
#   tests/support/one_node_slurm.sh uv run pytest -m outside tests/experiments/test_study.py
set -euo pipefail
home=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -r "$home"' EXIT
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=3
SlurmdParameters=config_overrides
KillWait=15
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
END
mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munged.pid" --seed-file="$home/munged.seed" 2>"$home/munged.log" &
timeout 30 sh -c 'until [ -S "$0/munge.socket" ]; do sleep 0.2; done' "$home"
slurmctld -D -i 2>"$home/slurmctld.log" &
slurmd -D 2>"$home/slurmd.log" &
timeout 60 sh -c 'until sinfo -ho%T | grep -qx idle; do sleep 1; done' || { cat "$home"/*.log; exit 1; }
"$@"
