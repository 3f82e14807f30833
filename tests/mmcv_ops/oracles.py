"""mmcv's own compiled ops, in a form that can take the place of `mmcv._ext`."""

import ctypes
import os
import zipfile
from pathlib import Path
from types import SimpleNamespace

import mmcv
import torch

from swin_backbone.mmcv_ops import compiled_modules
from swin_backbone.toolkit.install import cuda, mmcv_wheel

from ..helpers import run


def compiled_for_the_cpu(folder):
    """What `setup --compile` builds, unpacked outside the environment. The build is cached."""
    with zipfile.ZipFile(mmcv_wheel.cached_wheel(cuda.Build())) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if '/_ext.' in name])
    return compiled_modules.load('_ext', str(folder / 'mmcv'))


def cuda_kernels_on_the_cpu(folder):
    """Focal loss and deformable attention, from the headers that mmcv ships."""
    headers = Path(mmcv.__file__).parent / 'ops/csrc/common/cuda'
    for name in ('ms_deform_attn', 'sigmoid_focal_loss'):  # a link would find CUDA's helpers
        text = (headers / f'{name}_cuda_kernel.cuh').read_text()
        (folder / f'{name}_cuda_kernel.cuh').write_text(text.replace('#include', '//'))
    source, file = Path(__file__).with_name('cuda_kernels.cpp'), folder / 'kernels.so'
    run(
        os.environ.get('CXX', 'c++'),
        '-std=c++17',
        '-shared',
        '-fPIC',
        '-I',
        folder,
        source,
        '-o',
        file,
    )
    library = ctypes.CDLL(str(file))

    def launch(name, *arguments):
        def in_c(x):
            if torch.is_tensor(x):
                assert x.is_contiguous()
                return ctypes.c_void_p(x.data_ptr() if x.numel() else None)
            return ctypes.c_float(x) if isinstance(x, float) else x

        ctypes.CFUNCTYPE(None).in_dll(library, name)(*map(in_c, arguments))

    def focal(name):
        def call(logits, target, weight, out, gamma, alpha):
            launch(name, logits.numel(), logits, target, weight, out, gamma, alpha, logits.shape[1])

        return call

    def sizes(value, locations):
        _, queries, _, levels, points, _ = locations.shape
        return *value.shape, levels, queries, points

    def attend(value, shapes, starts, locations, weights, im2col_step):
        out = torch.zeros(*locations.shape[:3], value.shape[3])
        inputs = value, shapes, starts, locations, weights
        launch('attention_forward', out.numel(), *inputs, *sizes(value, locations), out)
        return out.flatten(2)

    def attend_backward(value, shapes, starts, locations, weights, grad, *buffers, im2col_step):
        inputs = value, shapes, starts, locations, weights
        launch(
            'attention_backward', grad.numel(), grad, *inputs, *sizes(value, locations), *buffers
        )

    return SimpleNamespace(
        sigmoid_focal_loss_forward=focal('focal_forward'),
        sigmoid_focal_loss_backward=focal('focal_backward'),
        ms_deform_attn_forward=attend,
        ms_deform_attn_backward=attend_backward,
    )
