#!/usr/bin/env bash
# Runs a command on every node, with kernels shared through a folder: sbatch job.sh python train.py
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
set -euo pipefail

# All nodes must see this folder. To share it within a team, give it the mode 2770.
export KCACHE_CLUSTER=file://${SCRATCH:-$HOME}/kcache-cluster

# Whoever has the secret can put code into your jobs. Of two jobs that make it at once, the first one's counts.
secret=${XDG_CONFIG_HOME:-$HOME/.config}/kcache/scope
if [[ ! -e $secret ]]; then
  mkdir -p "${secret%/*}"
  draft=$(mktemp "$secret.XXXXXX")
  od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$draft"
  ln "$draft" "$secret" || [[ -e $secret ]]
  rm "$draft"
fi
KCACHE_SCOPE=$(<"$secret")
export KCACHE_SCOPE

srun cachectl run -- "$@"
