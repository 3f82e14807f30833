"""torch's private API still means what we take it to mean."""

import contextlib
import re

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.modules import module as every_module
from torch.utils.flop_counter import FlopCounterMode

from swin_backbone import torch_internals as internals

from .helpers import ROOT


def test_no_other_file_uses_it():
    private = re.compile(
        r'\btorch(?!\.ops\.torchvision)(\.\w+)*\._(?!_)'  # torchvision's have the tests of `ops/`
        r"|\._(forward|backward)_(pre_)?hooks|[.']_modules|_wrapped_module"
    )
    files = [f for f in (ROOT / 'swin_backbone').rglob('*.py') if private.search(f.read_text())]
    assert [file.name for file in files] == ['torch_internals.py']


@pytest.mark.parametrize(
    'context',
    [
        lambda: FlopCounterMode(display=False),
        torch.overrides.BaseTorchFunctionMode,
        forward_ad.dual_level,
        lambda: every_module.register_module_forward_hook(print),
        lambda: every_module.register_module_forward_pre_hook(print),
        lambda: every_module.register_module_full_backward_hook(print),
        lambda: every_module.register_module_full_backward_pre_hook(print),
    ],
)
def test_observers_are_seen(context):
    with context():
        assert internals.observer()
    with torch.device('cpu'):
        assert internals.observer() is None


def test_tracers_and_transforms_are_seen():
    seen = []

    def note(x):
        seen.append(internals.observer())
        return x + 1

    torch.jit.trace(note, torch.ones(1), check_trace=False)
    torch.func.vmap(note)(torch.ones(1))
    assert len(seen) == 2 and all(seen)


@pytest.mark.parametrize('kind', ['forward', 'forward_pre', 'full_backward', 'full_backward_pre'])
def test_hooks_are_seen(kind):
    module = nn.Identity()
    with getattr(module, f'register_{kind}_hook')(print):
        assert internals.has_hooks(module)
    assert not internals.has_hooks(module)


@pytest.mark.skipif(torch.__version__ < '2.7', reason='whole graphs need torch 2.7')
def test_a_constant_is_not_traced():
    @internals.constant_when_compiled
    def untraceable():
        with contextlib.suppress(OSError):
            return len(str(ROOT.stat())) * 0 + 2

    function = torch.compile(
        lambda x: x * untraceable() * internals.is_compiling(), fullgraph=True, backend='eager'
    )
    assert function(torch.ones(1)) == 2


def test_autocast():
    x = torch.ones(1, 1)
    with torch.autocast('cpu'):
        assert internals.compute_dtype(x) == torch.bfloat16
        with internals.autocast_off():
            assert (x @ x).dtype == torch.float32


def test_tf32_follows_torchs_setting():
    assert not internals.allows_tf32()
    torch.set_float32_matmul_precision('high')
    try:
        assert internals.allows_tf32()
    finally:
        torch.set_float32_matmul_precision('highest')


def test_copy_each_casts():
    casts = (torch.empty(2, dtype=torch.bfloat16),)
    internals.copy_each(casts, (torch.full([2], 1.5),))
    assert casts[0].tolist() == [1.5, 1.5]


@pytest.mark.skipif(torch.__version__ < '2.5', reason='only the benchmark that counts needs it')
def test_efficient_attention_takes_a_bias():
    q, bias = torch.empty(2, 3, 8, 16, device='meta'), torch.empty(2, 3, 8, 8, device='meta')
    assert internals.efficient_attention(q, q, q, bias, True)[0].shape == q.shape


def test_a_wrapper_stays_out_of_the_state_dict():
    model = nn.Sequential(checkpoint_wrapper(nn.Linear(1, 1)))
    names = [name for name, _ in model.named_parameters()]
    assert names != [*map(internals.state_dict_key, names)] == [*model.state_dict()]


def test_a_pickled_module_holds_its_submodules():
    model = nn.Sequential(nn.Identity())
    assert model.__reduce_ex__(2)[2][internals.SUBMODULES_KEY] == {'0': model[0]}


def test_tensors_that_no_kernel_can_read_are_seen():
    x, seen = torch.ones(2, requires_grad=True), []
    y = x * 2
    y.register_hook(lambda grad: seen.append(internals.special_kind(grad)))
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen[0] and internals.special_kind(torch.eye(2).to_sparse())
    assert not internals.special_kind(x) and not internals.special_kind(x.to('meta'))


def test_values_that_are_not_in_memory_are_put_there():
    x = torch.tensor([1 + 2j]).conj().imag
    assert x.is_neg() and internals.resolved(x).numpy().tolist() == [-2]
    assert internals.resolved(torch._efficientzerotensor(2)).numpy().tolist() == [0, 0]
    plain = torch.ones(1)
    assert internals.resolved(plain) is plain


def test_writes_are_counted():
    x = torch.ones(2)
    before = internals.writes(x)
    assert internals.writes(x.add_(1)) > before
    with torch.inference_mode():
        assert internals.writes(torch.ones(2)) == 0
