"""Run by torchrun: an accelerated Swin under DDP gets the gradients that its host gets."""

import copy
import sys

sys.modules['mmengine'] = None  # which makes importing it fail

import torch  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402
from torchvision.models import SwinTransformer  # noqa: E402

from swin_backbone import accelerate  # noqa: E402


def gradients(model, rank):
    wrapped = DistributedDataParallel(model)
    for step in range(3):  # with one image, drop-path often leaves a branch unused on one rank
        torch.manual_seed(10 * rank + step)
        loss = wrapped(torch.randn(1, 3, 36, 44)).square().sum()
        loss.backward()
    return [parameter.grad for parameter in model.parameters()]


torch.distributed.init_process_group('gloo')
rank = torch.distributed.get_rank()
torch.manual_seed(0)
host = SwinTransformer([4, 4], 32, [2, 2], [2, 4], [4, 4], stochastic_depth_prob=0.8)
fast = accelerate(copy.deepcopy(host))
last_view = fast.features(torch.randn(1, 3, 8, 8)).grad_fn
assert 'Steps' in last_view.next_functions[0][0].name()
torch.testing.assert_close(gradients(fast, rank), gradients(host, rank), atol=1e-3, rtol=1e-3)
torch.distributed.destroy_process_group()
print('agrees')
