"""Whether a module may be skipped, and its weights read directly.

Users wrap, hook, quantise and replace submodules. A fast path that ignored this would change
their results silently, so it applies only where calling the module would do nothing more.
"""

from __future__ import annotations

from collections.abc import Iterator

from torch import Tensor, nn


def is_plain(module: nn.Module, *kinds: type) -> bool:
    """True if the module is exactly one of `kinds`, unwatched, and as the fast paths assume."""
    if (
        type(module) not in kinds
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or 'forward' in module.__dict__
    ):
        return False
    if isinstance(module, nn.Linear):
        return type(module.weight) in (nn.Parameter, Tensor)  # quantisers swap in subclasses
    if isinstance(module, nn.Dropout):
        return not (module.training and module.p)
    if isinstance(module, nn.LayerNorm):
        return module.weight is not None and module.bias is not None
    if isinstance(module, nn.GELU):
        return module.approximate == 'none'
    return True


def are_plain(module: nn.Module, kinds: tuple[type, ...] | None) -> bool:
    """True if all the module's descendants are plain, and of these kinds in this order."""
    parts = list(descendants(module))
    return kinds is not None and len(parts) == len(kinds) and all(map(is_plain, parts, kinds))


def descendants(module: nn.Module) -> Iterator[nn.Module]:
    for child in module._modules.values():  # several times quicker than modules()
        if child is not None:
            yield child
            yield from descendants(child)
