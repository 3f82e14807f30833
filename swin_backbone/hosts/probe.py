"""Before a module is switched, a copy of it must give the same through its adapter as by itself.

The copy has random weights, since a new model's zero biases and unit norms hide differences. It
is in float64 on the CPU and has no hooks, so the model, wherever it is, notices nothing.
"""

from __future__ import annotations

import copy
import inspect
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Optional

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ..backends import geometry, reference
from ..backends.geometry import Sides
from ..backends.steps import Step
from ..fusion import Engine, NotFusable
from ..torch_internals import members
from .adapter import Adapter
from .switched import host_class

TOLERANCE = 1e-5  # of the largest value. Some hosts compute their softmax in float32.
Verdicts = dict[Hashable, Optional[NotFusable]]
_BASE_MODULE_ATTRIBUTES = set(vars(nn.Module()))
_one_at_a_time = threading.RLock()  # the random generator is shared, as by DataParallel's threads


class ProbeEngine(Engine):
    """Reads all that a real run could, has the reference compute it, and logs nothing."""

    def run(self, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
        return reference.compute(x, steps)

    def may_fuse(self, x: Tensor) -> bool:
        return True

    def warn(self, name: str, cause: str) -> None:
        pass


def shared(module: nn.Module, adapter: Adapter, verdicts: Verdicts) -> NotFusable | None:
    """`obstacle` for a library's module. One probe speaks for all that are of the same kind."""
    kind = _kind_of(module)
    if kind not in verdicts:
        verdicts[kind] = obstacle(module, type(adapter)(adapter.host, ProbeEngine('reference')))
    return verdicts[kind]


def obstacle(module: nn.Module, adapter: Adapter, is_thorough: bool = True) -> NotFusable | None:
    """Why the module must not be switched, if there is a reason. `adapter` is on a `ProbeEngine`.

    A probe that is not thorough takes one image, and no gradients.
    """
    try:
        with isolated():
            _compare(module, adapter, is_thorough)
    except NotFusable as cause:
        return type(cause)(*cause.args)  # without the traceback, which holds the twin
    except Exception as error:  # a version of the host that we do not know may do anything
        return failure(error)
    return None


def failure(error: Exception) -> NotFusable:
    return NotFusable(f'a probe of it fails with {type(error).__name__}: {error}')


@contextmanager
def isolated() -> Iterator[None]:
    """Compute on the CPU with autograd, unseen by the caller's modes, checkpoint and generator."""
    exact = torch.autocast('cpu', enabled=False)
    with (
        _one_at_a_time,
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.device('cpu'),
        exact,
    ):
        with saved_tensors_hooks(Tensor.detach, lambda x: x), torch.random.fork_rng(devices=[]):
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')
                yield


def bare_copy(module: nn.Module, tensor: Callable[[str, Tensor], Tensor]) -> Any:
    """A module of the host's class with the same settings, and without submodules or hooks.

    It has `tensor(name, value)` in place of each weight and buffer.
    """
    bare: nn.Module = object.__new__(host_class(module))
    nn.Module.__init__(bare)
    bare.training = module.training
    for name, value in _attributes(module).items():
        value = tensor(name, value) if torch.is_tensor(value) else value
        setattr(bare, name, copy.copy(value) if type(value) in (list, dict) else value)
    return bare


def _kind_of(module: nn.Module) -> Hashable:
    """A key that is equal for modules with the same parts, flags, window and shift."""

    def setting(name: str, value: Any) -> Any:
        is_shown = isinstance(value, (bool, str)) or name in ('window_size', 'shift_size')
        return name, repr(value) if is_shown else type(value)

    return tuple(
        (name, host_class(part), *(setting(*item) for item in _attributes(part).items()))
        for name, part in module.named_modules()
    )


def _compare(module: nn.Module, adapter: Adapter, is_thorough: bool) -> None:
    """Raise NotFusable unless a copy of the module agrees with its adapter on every probe."""
    if not _takes_all_parameters(adapter):
        raise NotFusable('its forward has other parameters than in the versions that we know')
    torch.default_generator.manual_seed(0)
    twin = _twin(module, adapter.window(module))
    adapter.prepare(twin.eval(), module)
    sizes, batch = adapter.probe_sizes(twin), 3 if is_thorough else 1
    with torch.no_grad():
        verdicts = [_agrees_on(adapter, twin, sizes[0], 1)]
    for part in twin.modules():
        rate = 'p' if type(part).__name__ == 'StochasticDepth' else 'drop_prob'
        if hasattr(part, rate):  # drop-path, to see which branches it is on
            setattr(part.train(), rate, 0.25)
    with torch.set_grad_enabled(is_thorough):
        verdicts += [_agrees_on(adapter, twin, size, batch) for size in sizes * is_thorough]
        verdicts.append(_agrees_on(adapter, twin.train(), sizes[0], batch, may_decline=True))
    if not all(verdicts):
        raise NotFusable('its result on a probe differs from ours')


def _agrees_on(
    adapter: Adapter, twin: nn.Module, size: Sides, batch: int, may_decline: bool = False
) -> bool:
    """An adapter that `may_decline`, as for dropout, then leaves such a call to the host too."""
    x = torch.randn(batch, *size, adapter.width(twin), dtype=torch.float64, requires_grad=True)
    try:
        ours = _outcome(adapter, adapter.forward, twin, x)
    except NotFusable:
        if may_decline:
            return True
        raise
    return _agree(ours, _outcome(adapter, adapter.host_forward, twin, x))


def _outcome(adapter: Adapter, forward: Callable[..., Any], twin: nn.Module, x: Tensor) -> Any:
    """Run `forward` and backward: the result, the gradients, and the next random number."""
    twin = copy.copy(twin)  # transformers' forward changes the module's window
    torch.default_generator.manual_seed(1)
    args, kwargs = adapter.call(twin, x)
    result = forward(twin, *args, **kwargs)
    if isinstance(result, tuple):  # transformers' eager attention returns its maps unasked
        result = tuple(None if i and torch.is_tensor(v) else v for i, v in enumerate(result))
    out = result[0] if isinstance(result, tuple) else result
    leaves = [x, *twin.parameters()]
    for leaf in leaves:
        leaf.grad = None
    if torch.is_grad_enabled():
        out.backward(torch.randn(out.shape, dtype=out.dtype))
    return result, tuple(leaf.grad for leaf in leaves), torch.rand(1)


def _agree(ours: Any, right: Any) -> bool:
    if type(ours) is not type(right):
        return False
    if isinstance(right, tuple):
        return len(ours) == len(right) and all(map(_agree, ours, right))
    if isinstance(right, Tensor):
        bound = TOLERANCE * right.abs().max().clamp(min=1)
        return ours.shape == right.shape and bool((ours - right).abs().max() <= bound)
    return ours == right


def _twin(module: nn.Module, window: Sides) -> Any:
    """A copy of the module in its host's class, with random weights and without hooks."""
    twin = bare_copy(module, lambda name, value: _stand_in(name, value, window))
    for name, child in members(module).items():
        twin.add_module(name, None if child is None else _twin(child, window))
    return twin


def _stand_in(name: str, value: Tensor, window: Sides) -> Tensor:
    """What a twin has in place of the weight or buffer `name`."""
    if name == 'relative_position_index':  # the module's own is checked at each call
        return geometry.relative_index(window, 'cpu').view(value.shape)
    if not value.is_floating_point():
        return value.to('cpu', copy=True)
    if name == 'attn_mask':  # large, and made anew for the probe's size
        return torch.empty(0)
    noise = torch.randn(value.shape, dtype=torch.float32).double()  # which is far quicker
    if name == 'logit_scale':  # on both sides of its limit
        noise = torch.linspace(5, 2, value.numel(), dtype=torch.float64).view(value.shape)
    elif name == 'weight':
        noise = noise / noise[0].numel() ** 0.5 if noise.dim() > 1 else 1 + noise / 4
    return nn.Parameter(noise) if isinstance(value, nn.Parameter) else noise


def _attributes(module: nn.Module) -> dict[str, Any]:
    """A module's own weights, buffers and settings, without torch's records or replaced methods."""
    of_class = set(dir(type(module)))
    names = set(dir(module)) - of_class | set(vars(module))
    names -= _BASE_MODULE_ATTRIBUTES | set(members(module))
    found = {name: getattr(module, name) for name in sorted(names)}
    return {name: v for name, v in found.items() if not (name in of_class and callable(v))}


def _takes_all_parameters(adapter: Adapter) -> bool:
    """Whether the adapter has the host's parameters, or has the first and takes any more."""
    ours = inspect.getfullargspec(adapter.forward)
    named = ours.args[2:]
    return named == (adapter.parameters[: len(named)] if ours.varargs else adapter.parameters)
