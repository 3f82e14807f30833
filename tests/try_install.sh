#!/usr/bin/env bash
# Installs the last commit as a user would, from a wheel and from a git URL, in new environments
# outside the checkout. Each sets up mmcv, runs the demo and trains a shipped config.
# DEMO_ITERATIONS shortens the demo.
set -euo pipefail
root=$(cd -- "$(dirname -- "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
iterations=${DEMO_ITERATIONS:-400}

for source in wheel git; do
  "${PYTHON:-python3}" -m venv "$source"
  pip=("$source/bin/pip" --quiet)
  swin=$scratch/$source/bin/swin-backbone
  if [[ $source == wheel ]]; then
    git clone --quiet "$root" checkout
    "${pip[@]}" wheel --no-deps --wheel-dir dist ./checkout
    rm -rf checkout
    "${pip[@]}" install dist/*.whl
  else
    "${pip[@]}" install "git+file://${root// /%20}"
  fi

  "$source/bin/python" -c 'import torch, swin_backbone; swin_backbone.SwinBackbone()(torch.ones(1, 3, 32, 32))'
  "$swin" setup
  "$swin" doctor
  "$swin" demo --work-dir "$source-demo" \
    --cfg-options "train_cfg.max_iters=$iterations" "train_cfg.val_interval=$iterations"
  "$swin" configs "$source-configs"
  echo "_base_ = '$source-configs/demo/mask-rcnn_nuclei.py'" >mine.py
  "$swin" train mine.py --data "$source-demo/data" --work-dir "$source-run" --cfg-options train_cfg.max_iters=3
  test -s "$source-demo/predictions.png" -a -s "$source-run/iter_3.pth"
  rm -rf "$source"
  echo "Installed from $source: all works."
done
