#!/usr/bin/env bash
# Installs the last commit as a user would: a wheel made from its git URL goes into a new environment
# outside the checkout. That is set up, runs a short demo and trains a shipped config.
# DEMO_ITERATIONS lengthens the demo.
set -euo pipefail
root=$(cd -- "$(dirname -- "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
iterations=${DEMO_ITERATIONS:-20}

"${PYTHON:-python3}" -m venv env
PATH=$scratch/env/bin:$PATH
pip wheel --quiet --no-deps --wheel-dir dist "git+file://${root// /%20}"
pip install --quiet --no-compile dist/*.whl
python -c 'import torch, swin_backbone; swin_backbone.Swin(backend="native")(torch.ones(1, 3, 32, 32))'

swin-backbone setup
swin-backbone doctor | tee doctor.txt
grep -q 'ops from swin-backbone' doctor.txt # so nothing of mmcv was compiled
swin-backbone demo --work-dir demo \
  --cfg-options "train_cfg.max_iters=$iterations" "train_cfg.val_interval=$iterations"
swin-backbone configs configs
echo "_base_ = 'configs/demo/mask-rcnn_nuclei.py'" >mine.py
swin-backbone train mine.py --data demo/data --work-dir run --cfg-options train_cfg.max_iters=3
test -s demo/predictions.png -a -s run/iter_3.pth
echo 'Installed from a wheel of the git URL: all works.'
