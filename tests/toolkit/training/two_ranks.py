"""Run under torchrun: the backbone alone under DDP, against the whole batch on one rank."""

import torch
from torch.nn.parallel import DistributedDataParallel

from ...helpers import relative_error, small

CASES = [{}, dict(version=2), dict(frozen_stages=2), dict(out_indices=(0, 1)), dict(with_cp=True)]


def loss(model, images):
    """Two forward passes and one backward, as in Co-DETR and semi-supervised detectors."""
    return sum(x.sin().mean() for view in (images, images.flip(3)) for x in model(view)) * 100


def main():
    torch.distributed.init_process_group('gloo')
    images = torch.randn(4, 3, 40, 56, generator=torch.Generator().manual_seed(0))
    for options in CASES:
        alone, shared = (small(**options, drop_path_rate=0.0) for _ in range(2))
        wrapped = DistributedDataParallel(shared, broadcast_buffers=False).train()
        for _ in range(2):
            loss(alone, images).backward()
            loss(wrapped, images.chunk(2)[torch.distributed.get_rank()]).backward()
        for (name, a), b in zip(shared.named_parameters(), alone.parameters()):
            assert (a.grad is not None) == a.requires_grad, (options, name)
            assert a.grad is None or relative_error(a.grad, b.grad) < 1e-4, (options, name)
        print(f'same gradients: {options}', flush=True)
    torch.distributed.destroy_process_group()


if __name__ == '__main__':
    main()
