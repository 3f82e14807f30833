"""A block under torch.compile: its plan is made once, and the compiler traces the plan's program.

The plan's guards join the compiler's own, so an edit makes it compile again. That takes a block of
a fixed size whose only tensor argument is its map. Any other has its own code compiled.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ..torch_internals import (
    autocast_dtype,
    constant_when_compiled,
    guard_compilation,
    is_fixed_size,
    tree_leaves,
)
from .plans import Plan

# By their ids, since the compiler passes only plain values to a function that it does not trace.
planners: dict[int, Callable[[tuple[Any, ...]], tuple[Plan, list[Any]]]] = {}
modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
_listings = ModuleType('listings')  # the compiler reads its attributes when it meets them


def forward(planner: int, functions: Any, module: nn.Module, args: Any, kwargs: Any) -> Any:
    """The module's results, as a list of one; or None if its own code is to be compiled."""
    if not args or not isinstance(args[0], Tensor) or not _is_fixed((args[1:], [*kwargs.values()])):
        return None
    x, others = args[0], (args[1:], tuple(kwargs.items()))
    if not _is_fixed(tuple(x.shape)):
        return None
    name = _list_program(
        planner, id(module), tuple(x.shape), x.dtype, x.device, x.requires_grad, *others
    )
    if name is None:
        return None
    paths, instructions, result, rest = getattr(_listings, name)
    registers = {register: _attribute(module, path) if path else x for register, path in paths}
    for op, arguments, tensors, register in instructions:
        filled = list(arguments)
        for place, source in tensors:
            filled[place] = registers[source]
        registers[register] = functions[op](*filled)
    return [registers[result] if rest is None else (registers[result], *rest)]


def _is_fixed(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all([_is_fixed(item) for item in value])
    return value is None or (isinstance(value, int) and is_fixed_size(value))


def _attribute(module: nn.Module, path: str) -> Any:
    found: Any = module
    for name in path.split('.'):
        found = getattr(found, name)
    return found


@constant_when_compiled
def _list_program(
    planner: int,
    module_id: int,
    shape: Any,
    dtype: Any,
    device: Any,
    requires_grad: bool,
    *others: Any,
) -> str | None:
    """Put the plan's program into `_listings` as plain values, and return its name there."""
    module = modules.get(module_id)
    if module is None:
        return None
    x = torch.empty((), dtype=dtype, device=device).expand(shape).requires_grad_(requires_grad)
    arguments = (x, *others[0]), dict(others[1])
    plan, values = planners[planner]((module, *arguments))
    program = plan.program
    if program is None or plan.cause or plan.stores or plan.calls_layers or plan.is_checkpointed:
        return None
    first, *rest = program.result if type(program.result) is tuple else [program.result]
    if any(x is not None for x in (*program.constants, *tree_leaves(rest))):
        return None
    paths = {
        id(value): path for path, value in (*module.named_parameters(), *module.named_buffers())
    }
    paths[id(x)] = ''
    if any(id(values[place]) not in paths for _, place in program.inputs):
        return None

    reference, is_grad_enabled = weakref.ref(module), torch.is_grad_enabled()
    low = autocast_dtype(device.type)

    def still_holds() -> bool:  # asked before the compiled code has set its modes
        with torch.set_grad_enabled(is_grad_enabled), torch.autocast(device.type, low, bool(low)):
            return (
                reference() is not None and plan.guards.check((reference(), *arguments)) is not None
            )

    if not guard_compilation(still_holds):
        return None
    listing = (
        tuple((register, paths[id(values[place])]) for register, place in program.inputs),
        tuple((i.op, tuple(i.args), tuple(i.tensors), i.result) for i in program.instructions),
        first.number,
        tuple(rest) if type(program.result) is tuple else None,
    )
    name = f'program_{len(vars(_listings))}'
    setattr(_listings, name, listing)
    return name
