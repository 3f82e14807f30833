# Sourced by the launch scripts. Sets TOOLS and PYTHON, and defines `torchrun_on`.
TOOLS=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
export PYTHONPATH="$TOOLS/..${PYTHONPATH:+:$PYTHONPATH}"

# The active environment's Python; if none is active, the one that `make` set up.
if [[ -z ${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $TOOLS/../.venv/bin/python ]]; then
  PYTHON=$TOOLS/../.venv/bin/python
fi
PYTHON=${PYTHON:-python}

usage() {
  echo "usage: $0 $1" >&2
  exit 2
}

# torchrun_on RANKS SCRIPT [ARGUMENTS...]
torchrun_on() {
  [[ $1 =~ ^[1-9][0-9]*$ ]] || { echo "$0: the number of ranks must be above 0, got '$1'" >&2; exit 2; }
  exec "$PYTHON" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --max_restarts="${MAX_RESTARTS:-${PET_MAX_RESTARTS:-0}}" \
    --nproc_per_node="$1" \
    "${@:2}" --launcher pytorch
}
