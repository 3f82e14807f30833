"""Before a module is switched, a copy of it must give the same through its adapter as by itself.

The copy has random weights, since a new model's zero biases and unit norms hide differences. It
is in float64 on the CPU and has no hooks, so the model, wherever it is, notices nothing.
"""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..backends import geometry, reference
from ..backends.geometry import Pair
from ..backends.steps import Step
from ..fusion import Engine, NotFusable
from ..torch_internals import members
from . import known
from .adapter import Adapter
from .switched import host_class

TOLERANCE = 1e-5  # of the largest value. Some hosts compute their softmax in float32.
_BASE_MODULE_ATTRIBUTES = set(vars(nn.Module()))


class _ProbeEngine(Engine):
    """Reads all that a real run could, has the reference compute it, and logs nothing."""

    def run(self, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
        return reference.compute(x, steps)

    def may_fuse(self, x: Tensor) -> bool:
        return True

    def warn(self, name: str, cause: str) -> None:
        pass


def kind_of(module: nn.Module) -> Hashable:
    """A key that is equal for modules with the same parts, flags, window and shift.

    One probe speaks for all of them.
    """

    def setting(name: str, value: Any) -> Any:
        is_shown = isinstance(value, (bool, str)) or name in ('window_size', 'shift_size')
        return name, repr(value) if is_shown else type(value)

    return tuple(
        (name, host_class(part), *(setting(*item) for item in _attributes(part).items()))
        for name, part in module.named_modules()
    )


def obstacle(module: nn.Module) -> str | None:
    """Why the module must not be switched, if there is a reason."""
    cpu = torch.autocast('cpu', enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), torch.device('cpu'), cpu:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter('ignore')
            try:
                _compare(module)
            except NotFusable as cause:
                return cause.args[0]
            except Exception as error:  # a version of the host that we do not know may do anything
                return f'a probe of it fails with {type(error).__name__}: {error}'
    return None


def _compare(module: nn.Module) -> None:
    """Raise NotFusable unless a copy of the module agrees with its adapter on every probe."""
    adapter = known.adapter_for(host_class(module), _ProbeEngine('reference'))
    if not _takes_all_parameters(adapter):
        raise NotFusable('its forward has other parameters than in the versions that we know')
    torch.default_generator.manual_seed(0)
    twin = _twin(module, adapter.window(module))
    for part in twin.eval().modules():
        rate = 'p' if type(part).__name__ == 'StochasticDepth' else 'drop_prob'
        if hasattr(part, rate):  # drop-path, to see which branches it is on
            setattr(part.train(), rate, 0.25)
    sizes = adapter.probe_sizes(twin)
    verdicts = [_agrees_on(adapter, twin, size) for size in sizes]
    with suppress(NotFusable):  # dropout, which the switched module leaves to the host too
        verdicts.append(_agrees_on(adapter, twin.train(), sizes[0]))
    if not all(verdicts):
        raise NotFusable('its result on a probe differs from ours')


def _agrees_on(adapter: Adapter, twin: nn.Module, size: Pair) -> bool:
    x = torch.randn(3, *size, adapter.width(twin), dtype=torch.float64, requires_grad=True)
    ours = _outcome(adapter, adapter.forward, twin, x)
    return _agree(ours, _outcome(adapter, type(twin).forward, twin, x))


def _outcome(adapter: Adapter, forward: Callable[..., Any], twin: nn.Module, x: Tensor) -> Any:
    """Run `forward` and backward: the result, the gradients, and the next random number."""
    twin = copy.copy(twin)  # transformers' forward changes the module's window
    torch.default_generator.manual_seed(1)
    result = forward(twin, *adapter.arguments(twin, x))
    if isinstance(result, tuple):  # transformers' eager attention returns its maps unasked
        result = tuple(None if i and torch.is_tensor(v) else v for i, v in enumerate(result))
    out = result[0] if isinstance(result, tuple) else result
    leaves = [x, *twin.parameters()]
    for leaf in leaves:
        leaf.grad = None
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


def _twin(module: nn.Module, window: Pair) -> Any:
    """A copy of the module in its host's class, with random weights and without hooks."""
    twin: nn.Module = object.__new__(host_class(module))
    nn.Module.__init__(twin)
    for name, child in members(module).items():
        twin.add_module(name, None if child is None else _twin(child, window))
    for name, value in _attributes(module).items():
        setattr(twin, name, _stand_in(name, value, window) if torch.is_tensor(value) else value)
    return twin


def _stand_in(name: str, value: Tensor, window: Pair) -> Tensor:
    """What a twin has in place of the weight or buffer `name`."""
    if name == 'relative_position_index':  # the module's own is checked at each call
        return geometry.relative_index(window, 'cpu').view(value.shape)
    if not value.is_floating_point():
        return value.to('cpu', copy=True)
    if name == 'attn_mask':  # large, and made anew for the probe's size
        return torch.empty(0)
    noise = torch.randn(value.shape, dtype=torch.float64)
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
