#!/usr/bin/env bash
# Train under Slurm. Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS.
set -euo pipefail
source "$(dirname -- "$0")/common.sh"

(($# >= 3)) || usage 'PARTITION JOB_NAME CONFIG [WORK_DIR] [options of train.py]'
options=("${@:4}")
if [[ ${4:--} != -* ]]; then # mmdet's script takes a work directory here, and mmseg's does not
  options=(--work-dir "${options[@]}")
fi
read -ra srun_args <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" \
  --gres="gpu:${GPUS_PER_NODE:-8}" \
  --ntasks="${GPUS:-8}" \
  --ntasks-per-node="${GPUS_PER_NODE:-8}" \
  --cpus-per-task="${CPUS_PER_TASK:-5}" \
  --kill-on-bad-exit=1 \
  ${srun_args[@]+"${srun_args[@]}"} \
  "$PYTHON" -u "$TOOLS/train.py" "$3" ${options[@]+"${options[@]}"} --launcher slurm
