import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer

from swin_backbone import SwinBackbone
from swin_backbone.cli import main

from .backends.triton.rounding import round_as_a_gpu

ROOT = Path(__file__).parent.parent
SMALL = dict(embed_dims=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))
CPU_PATHS = ['reference', 'portable', 'native']
_RESERVED = []


def randomise(model, seed=0):
    """Fresh models have zero bias tables and unit norms, which hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if 'logit_scale' in name:
                parameter.copy_(1.5 + 0.3 * noise)
            elif 'bias_table' in name or 'pos_embed' in name:
                parameter.copy_(noise)
            elif parameter.dim() > 1:
                parameter.copy_(noise * parameter[0].numel() ** -0.5)
            else:
                parameter.copy_(0.2 * noise + name.endswith('weight'))
    return model


def small(**options):
    return randomise(SwinBackbone(**{**SMALL, **options}))


def stock(**options):
    model = randomise(pytest.importorskip('mmdet.models.backbones').SwinTransformer(**options))
    model.train()
    return model


def step(model, image, seed=0, autocast=None):
    """The maps, and the gradients of the image and of every parameter that has one."""
    image = image.clone().requires_grad_()
    model.zero_grad()
    torch.manual_seed(seed)
    with torch.autocast(image.device.type, autocast) if autocast else contextlib.nullcontext():
        maps = model(image)
    generator = torch.Generator().manual_seed(1)
    sum((x * torch.randn(x.shape, generator=generator).to(x.device)).sum() for x in maps).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return [x.detach() for x in maps], {'image': image.grad, **gradients}


def penalty_step(model, image, autocast=None):
    """A gradient penalty: the first derivatives, and their squares' gradient for each parameter."""
    image = image.clone().requires_grad_()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    torch.manual_seed(0)
    with torch.autocast(image.device.type, autocast) if autocast else contextlib.nullcontext():
        loss = sum(x.float().sin().sum() for x in model(image))
    slopes = torch.autograd.grad(loss, [image, *trained.values()], create_graph=True)
    curvatures = torch.autograd.grad(sum(x.square().sum() for x in slopes), [*trained.values()])
    return slopes, dict(zip(trained, curvatures))


def relative_error(ours, right):
    assert ours.shape == right.shape
    ours, right = ours.detach().cpu().double(), right.detach().cpu().double()
    # The floor is for gradients that are zero but for rounding.
    return float((ours - right).abs().max() / right.abs().max().clamp(min=0.1))


def assert_maps_close(ours, right, tolerance=1e-4):
    assert len(ours) == len(right) > 0
    for stage, (a, b) in enumerate(zip(ours, right)):
        assert relative_error(a, b) <= tolerance, f'map {stage}'


def assert_steps_close(ours, right, outputs=1e-4, gradients=1e-3):
    assert_maps_close(ours[0], right[0], outputs)
    assert ours[1].keys() == right[1].keys()
    for name, gradient in right[1].items():
        assert relative_error(ours[1][name], gradient) <= gradients, name


def photograph(size=None):
    """(1, 3, H, W), normalised: the portrait of Grace Hopper that matplotlib ships."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    picture = Image.open(get_sample_data('grace_hopper.jpg'))
    pixels = torch.tensor(np.array(picture.resize(size or picture.size))) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((pixels - mean) / deviation).permute(2, 0, 1)[None]


def messages(log):
    return '\n'.join(record.getMessage() for record in log)


def forget_mmengines_globals():
    for kind in (MMLogger, MessageHub, DefaultScope, Visualizer, *Visualizer.__subclasses__()):
        kind._instance_dict.clear()


def command(*arguments):
    """Run `swin-backbone` in this process."""
    forget_mmengines_globals()
    main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The message with which `swin-backbone` exits."""
    with pytest.raises(SystemExit) as caught:
        command(*arguments)
    assert isinstance(caught.value.code, str)
    return caught.value.code


def start(*arguments, env=None, **options):
    """Start a real process, in a group of its own."""
    environment = {key: value for key, value in os.environ.items() if key != 'TRITON_INTERPRET'}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get('PYTHONPATH')]))
    environment.update(PYTHON=sys.executable, PYTHONPATH=path)
    environment.update({key: str(value) for key, value in (env or {}).items()})
    return subprocess.Popen(
        [str(argument) for argument in arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, succeeds=True, timeout=600):
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        pytest.fail(f'{process.args} hangs:\n{process.communicate()[0][-3000:]}')
    assert (process.returncode == 0) == succeeds, output[-6000:]
    return output


def run(*arguments, succeeds=True, timeout=600, **options):
    return finish(start(*arguments, **options), succeeds, timeout)


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def free_port():
    """It stays bound, so that no other process is given it. A server can still listen on it."""
    _RESERVED.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(('127.0.0.1', 0))
    return holder.getsockname()[1]


def torchrun(*arguments, **options):
    """Run a module on two ranks."""
    launch = ('-m', 'torch.distributed.run', '--nproc_per_node=2', f'--master_port={free_port()}')
    return python(*launch, '-m', *arguments, **options)


def require_triton():
    """Triton 3.0's interpreter lacks a type that the kernels use."""
    pytest.importorskip('triton', minversion='3.0' if torch.cuda.is_available() else '3.1')
    if os.environ.get('TRITON_INTERPRET') == '1':
        round_as_a_gpu()
