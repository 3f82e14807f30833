"""What the adapters of copied blocks, merges and stems share: when they trust a module."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

from torch import Tensor, nn

from ...backends import Norm
from ...backends.geometry import Sides
from ...fusion import Engine, LeftUnfused, NotFusable, eligibility
from ...torch_internals import has_hooks, is_compiling, own_tensors, writes
from .. import probe
from ..adapter import Adapter
from ..layout import at, holder
from .calls import Calls, Given
from .fingerprint import SIZE_ATTRIBUTES, fingerprint, parts, summary, tensors_held
from .rehearsal import Unsuited, noise

MOST_PROBES = 512  # for one class. More would mean a setting that changes at every step
MOST_PLANS = 4096  # a plan is a few numbers
State = tuple[Hashable, ...]  # a fingerprint


class Copy(Adapter):
    """Runs a module by a *plan*: what a rehearsal has shown it to do with a map of this size."""

    window_size: Sides | None = None  # for a probe of a window that has shrunk

    def __init__(self, host: Any, engine: Engine) -> None:
        super().__init__(host, engine)
        self.calls = Calls(host)
        self.is_probing = isinstance(engine, probe.ProbeEngine)
        self._verdicts: dict[Hashable, NotFusable | None] = {}
        self._families: set[Hashable] = set()  # those of which one has passed a thorough probe
        self._plans: dict[Hashable, Any] = {}

    def called(self, module: Any) -> Sequence[str]:
        """The paths of the parts that we call as the host does, whatever they are."""
        return ()

    def rehearse(self, module: Any, x: Tensor, given: Given) -> Any:
        """The plan for this call. Raises NotFusable if the module does what we cannot."""
        raise NotImplementedError

    def still_holds(self, plan: Any, module: Any, given: Given) -> bool:
        """Whether the tensors that a plan depends on have the same values."""
        return True

    def run(self, module: Any, x: Tensor, given: Given, plan: Any, state: State) -> Any:
        raise NotImplementedError

    def extents(self, twin: Any) -> Iterable[Sides]:
        """The sizes of which a probe takes the first that the host does."""
        raise NotImplementedError

    def check(self, module: nn.Module, x: Tensor) -> None:
        if is_compiling():
            raise LeftUnfused('torch.compile is at work')
        super().check(module, x)

    def forward(self, module: Any, *args: Any, **kwargs: Any) -> Any:
        x, given = self.calls.bind(args, kwargs)
        called = self.called(module)
        for path, part in parts(module, called):
            if path not in called:
                parent, name = holder(module, path)
                eligibility.plain(parent, name, type(part))
                if type(part) is nn.Dropout:
                    eligibility.idle_dropout(parent, name)
        state = fingerprint(module, called)
        self.vouch_for(module, state)
        sizes = [getattr(module, name, None) for name in SIZE_ATTRIBUTES]
        others = [*given.items(), *own_tensors(module).items(), *enumerate(sizes)]
        shown = [(name, v.shape if isinstance(v, Tensor) else summary(v)) for name, v in others]
        key = (state, module.training, x.shape[1:], *shown)
        plan = self._plans.get(key)
        if plan is None or not self.still_holds(plan, module, given):
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            with probe.isolated():
                plan = self._plans[key] = self.rehearse(module, x, given)
        return self.run(module, x, given, plan, state)

    def obstacle(self, module: Any) -> NotFusable | None:
        """Why the module must not be switched, if there is a reason."""
        try:
            self.vouch_for(module, fingerprint(module, self.called(module)))
        except NotFusable as cause:
            return cause
        return None

    def vouch_for(self, module: nn.Module, state: State, window_size: Sides | None = None) -> None:
        """Raise NotFusable unless a module with this fingerprint passes the probe."""
        if self.is_probing:
            return
        if (state, window_size) not in self._verdicts:
            if len(self._verdicts) >= MOST_PROBES:
                raise NotFusable('one of its attributes keeps changing')
            self._verdicts[state, window_size] = self._probe(module, state, window_size)
        if cause := self._verdicts[state, window_size]:
            raise type(cause)(*cause.args)

    def _probe(self, module: nn.Module, state: State, window_size: Sides | None) -> Any:
        """Modules that differ only in numbers, as stages do, share one probe of the gradients."""
        called = self.called(module)
        for path, part in (('', module), *parts(module, called)):
            if path not in called and (oddity := _unprobeable(part)):
                return NotFusable(oddity)
        adapter = type(self)(self.host, probe.ProbeEngine('reference'))
        adapter.window_size = window_size
        family = _without_numbers(state)
        cause = probe.obstacle(module, adapter, is_thorough=family not in self._families)
        if cause is None:
            self._families.add(family)
        return cause

    def prepare(self, twin: nn.Module, module: nn.Module) -> None:
        for path in self.called(module):  # a copy may read a layer's weights and pass its hooks by
            if has_hooks(at(module, path)):
                at(twin, path).register_forward_hook(lambda _, __, out: 1.5 * out)

    def probe_sizes(self, twin: Any) -> list[Sides]:
        causes = []
        for extent, takes_tokens in product(self.extents(twin), (True, False)):
            self.takes_tokens = takes_tokens
            x, given = self.calls.bind(*self.call(twin, noise(1, *extent, self.width(twin))))
            try:
                with _only_torchs_draws():
                    self.rehearse(twin, x, given)
                return [extent]
            except Unsuited as cause:
                causes.append(cause)
        raise causes[0]

    def call(self, twin: Any, x: Tensor) -> tuple[tuple[Any, ...], Given]:
        given = self.calls.made_up(twin, tuple(x.shape[1:-1]))
        return (x.flatten(1, -2) if self.takes_tokens else x,), given

    def host_forward(self, twin: Any, *args: Any, **kwargs: Any) -> Any:
        """The host's result. Raises NotFusable if it does more than compute that."""
        called = self.called(twin)
        held = tensors_held(twin, called)
        before = fingerprint(twin, called), [(id(x), writes(x)) for x in held]
        with _only_torchs_draws():
            result = super().host_forward(twin, *args, **kwargs)
        after = [(id(x), writes(x)) for x in tensors_held(twin, called)]
        if (fingerprint(twin, called), after) != before:
            raise NotFusable('its forward stores something, which ours would not')
        return result

    def norm(self, module: Any, name: str, is_after: bool) -> Norm:
        """The weights of a LayerNorm, or of a subclass, which the probe has judged."""
        kind = type(at(module, name))
        return eligibility.norm(module, name, is_after, *[kind] * issubclass(kind, nn.LayerNorm))

    def extent(self, module: Any, x: Tensor, given: Given) -> Sides:
        """The sides of the map `x`. Raises Unsuited if it is no map that the module could take."""
        try:
            extent = self.calls.extent(module, x, given)
        except NotFusable as cause:
            raise Unsuited(*cause.args) from None
        if x.shape[-1] != self.width(module):
            raise Unsuited('its input has an unusual shape')
        return extent


@contextmanager
def _only_torchs_draws() -> Iterator[None]:
    """Raise NotFusable if Python's or NumPy's generator is used, and put that back as it was."""
    generators: list[Any] = [(random.getstate, random.setstate)]
    if numpy := sys.modules.get('numpy'):
        generators.append((numpy.random.get_state, numpy.random.set_state))
    states = [get() for get, _ in generators]
    try:
        yield
    finally:
        if pickle.dumps([get() for get, _ in generators]) != pickle.dumps(states):
            for (_, put), state in zip(generators, states):
                put(state)
            raise NotFusable('it draws random numbers outside torch')


def _without_numbers(value: Any) -> Hashable:
    """A fingerprint in which each number says only whether it is zero."""
    if isinstance(value, tuple):
        return tuple(map(_without_numbers, value))
    return value != 0 if type(value) in (int, float) else value


def _unprobeable(part: nn.Module) -> str | None:
    """What of this part's own a probe's twin would not have, or would not see change."""
    for name, value in vars(part).items():
        if callable(value) and hasattr(type(part), name):
            return f'{type(part).__name__}.{name} is patched'
    for name, value in {**vars(part), **own_tensors(part)}.items():
        is_flag = isinstance(value, Tensor) and not value.is_floating_point()
        if is_flag and name != 'relative_position_index':
            return f'it has the tensor {name}, which we do not know'
    return None
