#!/usr/bin/env bash
# Score a checkpoint on N ranks of this machine. Reads NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
source "$(dirname -- "$0")/common.sh"

if (($# >= 2)) && [[ -d $1 && $2 =~ ^[0-9]+$ ]]; then
  torchrun_on "$2" "$TOOLS/test.py" "$1" "${@:3}"
fi
(($# >= 3)) || usage '(RUN | CONFIG CHECKPOINT) N [options of test.py]'
torchrun_on "$3" "$TOOLS/test.py" "$1" "$2" "${@:4}"
