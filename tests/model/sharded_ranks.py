"""Run by torchrun: every way of sharding gives the maps and gradients of the unsharded model.

python -m torch.distributed.run --nproc_per_node=2 -m tests.model.sharded_ranks fsdp2 ours
"""

import copy
import itertools
import sys
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import lambda_auto_wrap_policy, size_based_auto_wrap_policy

from swin_backbone import accelerate, backends

from ..helpers import small, stock

SHAPE = dict(embed_dims=32, depths=(2, 2, 1), num_heads=(1, 2, 4), out_indices=(0, 1, 2))
SHAPE.update(strides=(4, 2, 2), window_size=4, drop_path_rate=0.0)
UNITS = dict(
    root=lambda name, module: False,
    layer=lambda name, module: isinstance(module, (nn.Linear, nn.LayerNorm, nn.Conv2d)),
    part=lambda name, module: name.endswith(('w_msa', 'ffn', 'downsample', 'patch_embed')),
    block=lambda name, module: type(module).__name__ == 'SwinBlock',
    stage=lambda name, module: hasattr(module, 'blocks'),
    size=lambda name, module: sum(x.numel() for x in module.parameters()) > 20_000,
)
WHOLE_BLOCKS = ('root', 'block', 'stage')  # the units that leave a block in one piece


def shard_with_fsdp1(model, units, is_mixed):
    chosen = {module for name, module in model.named_modules() if UNITS[units](name, module)}
    policy = partial(lambda_auto_wrap_policy, lambda_fn=chosen.__contains__)
    if units == 'size':
        policy = partial(size_based_auto_wrap_policy, min_num_params=20_000)
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=policy,
        device_id=torch.device('cpu'),
        mixed_precision=fsdp.MixedPrecision(torch.bfloat16) if is_mixed else None,
        use_orig_params=True,
    )


def shard_with_fsdp2(model, units, is_mixed):
    policy = fsdp.MixedPrecisionPolicy(torch.bfloat16 if is_mixed else None)
    for name, module in reversed(list(model.named_modules())):
        if module is model or (
            UNITS[units](name, module) and not isinstance(module, nn.ModuleList)
        ):
            fsdp.fully_shard(module, mesh=MESH, mp_policy=policy)
    return model


def two_steps(model, autocast=False):
    """The maps of the second. Both ranks have the same images, so the mean gradient is one's."""
    for seed in range(2):
        generator = torch.Generator().manual_seed(seed)
        with torch.autocast('cpu', enabled=autocast):
            maps = model(torch.randn(2, 3, 36, 44, generator=generator))
        sum((x * torch.randn(x.shape, generator=generator)).sum() for x in maps).backward()
    return maps


def whole_gradients(model):
    if not isinstance(model, fsdp.FullyShardedDataParallel):
        return [weight.grad.full_tensor() for weight in model.parameters()]
    with model.summon_full_params(model, with_grads=True):
        return [weight.grad.clone() for weight in model.parameters()]


def check(shard, subject, units, is_mixed, with_cp):
    if subject.startswith('ours'):
        model = small(**SHAPE, with_cp=with_cp, version=2 if subject == 'ours-v2' else 1)
    elif shard is shard_with_fsdp1 and with_cp and units not in WHOLE_BLOCKS:
        return  # stock's own checkpointing runs here, and FSDP1 shards the weights before it
    else:
        model = stock(**SHAPE, with_cp=with_cp)
    whole = copy.deepcopy(model)
    right = [*two_steps(whole), *(weight.grad for weight in whole.parameters())]
    if subject == 'accelerated':
        accelerate(model)
    model = shard(model, units, is_mixed)
    if subject == 'accelerated-afterwards':
        accelerate(model)
    STEPS.clear()
    autocast = is_mixed and not subject.startswith('ours')  # stock's mask is always fp32
    found = [*two_steps(model, autocast), *whole_gradients(model)]
    case = subject, units, is_mixed, with_cp
    assert len(found) == len(right), case
    error = max((a - b).norm() / b.norm().clamp(min=10) for a, b in zip(found, right))
    assert error <= (0.35 if is_mixed else 1e-4), (*case, error)
    if units in WHOLE_BLOCKS:
        assert STEPS.count('Branch') >= 20, (*case, STEPS)


def noting(run, name, x, *steps, **options):
    STEPS.extend(type(step).__name__ for step in steps)
    return run(name, x, *steps, **options)


if __name__ == '__main__':
    dist.init_process_group('gloo')
    MESH, STEPS = init_device_mesh('cpu', (2,)), []
    backends.run = partial(noting, backends.run)
    for version, *case in itertools.product(
        sys.argv[1].split(','), sys.argv[2:], UNITS, (False, True), (False, True)
    ):
        check(dict(fsdp1=shard_with_fsdp1, fsdp2=shard_with_fsdp2)[version], *case)
    dist.destroy_process_group()
    print('agrees')
