#!/usr/bin/env bash
# Train on N ranks of this machine. Reads NNODES, NODE_RANK, MASTER_ADDR, PORT and MAX_RESTARTS.
set -euo pipefail
source "$(dirname -- "$0")/common.sh"

(($# >= 2)) || usage 'CONFIG N [options of train.py]'
torchrun_on "$2" "$TOOLS/train.py" "$1" "${@:3}"
