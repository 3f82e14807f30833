"""What runs in place of a host's `forward`."""

from __future__ import annotations

import logging
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import log
from ..errors import UsageError
from ..fusion import Engine, LeftUnfused, NotFusable
from ..torch_internals import is_compiling, is_exporting
from . import compiling, instance_masks, plans, probe
from .deformable_conv import FasterDeformableConv
from .patterns import roles
from .plans import Plan
from .program import functions_on


class HostEngine(Engine):
    """An engine that is told which of a host's modules is at work."""

    def enter(self, module: nn.Module) -> None:
        """The module's `forward` begins."""

    def report(self, module: nn.Module, cause: NotFusable, is_partly_fused: bool) -> None:
        """The module runs its own code, or some of its own operations."""
        if is_partly_fused:
            log.once(logging.WARNING, f'{type(module).__name__} is fused only in part: {cause}')
        elif not isinstance(cause, LeftUnfused):
            say_unfused(type(module), cause.args[0])


def say_unfused(host: type, cause: str) -> None:
    """Tell the user, once, why modules of the class `host` run their own code."""
    log.once(logging.WARNING, f'{host.__name__} runs its own code, unaccelerated, where {cause}')


@lru_cache(maxsize=None, typed=True)  # noqa: UP033
class StandIn:
    """The one for a class and an engine, which keeps what it has learned of the class."""

    def __init__(self, host: Any, role: str, engine: HostEngine) -> None:
        self.host, self.role, self.engine = host, role, engine
        self._plans = plans.Plans()
        self._functions = functions_on(engine)
        self._recomputing = functions_on(engine, recompute=True)
        self._verdicts: dict[Any, bool] = {}  # the probe's
        self._probed: set[tuple[str, ...]] = set()  # the operations of real calls since then
        self._number = len(compiling.planners)
        compiling.planners[self._number] = lambda call: self._new_plan(call, 'compiled')

    def forward(self, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_compiling():
            return self._compiled(module, args, kwargs)
        x = plans.first_tensor(args, kwargs)
        if not isinstance(x, Tensor) or not self.engine.may_fuse(x):
            return self.host.forward(module, *args, **kwargs)
        self.engine.enter(module)
        if self.role == roles.DEFORMABLE_CONV:
            with FasterDeformableConv(self.engine):
                return self.host.forward(module, *args, **kwargs)
        call, size = (module, args, kwargs), plans.size_of(x)
        found = self._plans.find(call, size)
        if found is None and self._plans.keeps_changing(module, size):
            self.engine.report(module, NotFusable('a value that it reads keeps changing'), False)
            return self.host.forward(module, *args, **kwargs)
        plan, values = found or self._new_plan(call, size)
        if plan.cause is not None:
            self.engine.report(module, plan.cause, plan.program is not None)
        if plan.program is None:
            return self.host.forward(module, *args, **kwargs)
        for (place, name), value in plan.stores:
            setattr(values[place], name, value)
        result = self._run(plan, values)
        if plan.calls_layers and not plan.stores and plan.guards.check(call) is None:
            raise UsageError(
                f'A hook or a wrapped layer within a {self.host.__name__} changes a setting of it '
                'while it runs, which accelerate cannot follow. Call restore on that module'
            )
        return result

    def _compiled(self, module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        results = None
        if self.role == roles.BLOCK and not is_exporting() and self.engine.backend != 'reference':
            results = compiling.forward(self._number, self._functions, module, args, kwargs)
        return self.host.forward(module, *args, **kwargs) if results is None else results[0]

    def instances(self, head: Any, mask_cls: Tensor, mask_pred: Tensor) -> Any:
        """What stands in for the method of a mask head."""
        method = getattr(self.host, instance_masks.METHOD)
        if not is_compiling() and self.engine.may_fuse(mask_pred):
            self.engine.enter(head)
            if not instance_masks.is_mmdets(method):
                cause = NotFusable(f"its {instance_masks.METHOD} is not mmdet 3.3.0's")
            elif not mask_pred.is_cpu or mask_pred.requires_grad:
                cause = LeftUnfused('its own code is as fast on this device, or with gradients')
            else:
                return instance_masks.instances(method, head, mask_cls, mask_pred)
            self.engine.report(head, cause, is_partly_fused=False)
        return method(head, mask_cls, mask_pred)

    def judge(self, module: nn.Module) -> Plan | None:
        """The plan for a made-up call, after the probe. None if there is no such call."""
        if self.role not in (roles.BLOCK, roles.MERGE, roles.STEM):
            return None
        return probe.judge(self.host, self.role, module, self._verdicts)

    def _new_plan(self, call: tuple[Any, ...], size: Any) -> tuple[Plan, list[Any]]:
        plan, values, _ = plans.make(self.host, self.role, self.engine.backend, call)
        if plan.program is not None and plan.operations not in self._probed:
            self.judge(call[0])
            self._probed.add(plan.operations)
        if plan.program is not None and not all(self._verdicts.values()):
            plan = probe.differs(plan)
        if plan.program is None and self.role == roles.LAYER:  # its attention is fused by itself
            plan = plan._replace(cause=LeftUnfused(*plan.cause.args))  # type: ignore[union-attr]
        self._plans.add(call[0], size, plan)
        return plan, values

    def _run(self, plan: Plan, values: list[Any]) -> Any:
        assert plan.program is not None
        if not (plan.is_checkpointed and torch.is_grad_enabled()):
            return plan.program.run(values, self._functions)
        if plan.is_only_branches():
            return plan.program.run(values, self._recomputing)
        # The tensors are arguments too, so that it keeps the random state of their device.
        tensors = [values[place] for _, place in plan.program.inputs]
        run = plan.program.run
        return checkpoint(lambda *_: run(values, self._functions), *tensors, use_reentrant=False)
