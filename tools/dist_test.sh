#!/usr/bin/env bash
# Score a checkpoint on N ranks of this machine. Reads NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
source "$(dirname -- "$0")/common.sh"

(($# >= 3)) || usage 'CONFIG CHECKPOINT N [options of test.py]'
torchrun_on "$3" "$TOOLS/test.py" "$1" "$2" "${@:4}"
