#!/usr/bin/env bash
# Runs the tests of the backbone and the ops on another torch, in an environment of their own.
# usage: try_torch.sh VERSION [options of pytest]
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
version=${1:?give a version of torch, such as 2.1.2}
environment=work_dirs/torch-$version

companions=(transformers onnxscript)
if [[ $version == 2.[1-5].* ]]; then
  companions=('numpy<2' 'opencv-python<4.12' 'transformers<4.50')  # what these can run with
fi
"${PYTHON:-python3}" -m venv "$environment"
"$environment/bin/pip" install --quiet "torch==$version" torchvision "${companions[@]}" \
  'setuptools<81' mmengine mmcv-lite==2.1.0 mmdet==3.3.0 timm yacs onnx onnxruntime hypothesis pytest
"$environment/bin/python" -m swin_backbone setup --no-check
"$environment/bin/python" -m pytest -m 'not slow' \
  tests/{model,checkpoint,backends,mmcv_ops,test_torch_internals.py,toolkit/export/test_backbone.py} \
  tests/openmmlab/test_{parity,backbone}.py "${@:2}"
