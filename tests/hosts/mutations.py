"""Seeded edits of real copies: a new statement somewhere in a `forward`, or a changed one."""

import ast
import copy
import random
import sys
import textwrap
import types
from functools import cache
from pathlib import Path

# What every edited file gets. `state` is changed between calls, and `LOG` holds the side effects.
PRELUDE = """
import collections, enum, functools, os, random, types, numpy as np, torch
import torch.nn.functional as F
LOG = []
class Mode(enum.Enum):
    OFF = 0
    ON = 1
class Slots:
    __slots__ = ('on',)
class Lazy:
    def __getattr__(self, name):
        return TABLE[name]
class Counting:
    @property
    def on(self):
        LOG.append('read')
        return FLAG
class Scale(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: 2 * grad)
def closure():
    on = False
    def change():
        nonlocal on
        on = True
    return (lambda: on), change
FLAG, TABLE, ITEMS, NAMES, ARRAY = False, dict(on=False), [0], set(), np.zeros(1)
cfg = types.SimpleNamespace(on=False, text='plain', mode=Mode.OFF, number=np.float32(0))
slots, lazy, counting, counter = Slots(), Lazy(), Counting(), torch.zeros(())
slots.on, steps, other = False, torch.zeros((), dtype=torch.long), torch.nn.Identity().eval()
enclosed, enclose = closure()
def helper(default=False):
    return default
def swapped():
    return False
def flag():
    return FLAG
cached = functools.lru_cache(lambda: FLAG)
def turn_on():
    global FLAG
    FLAG = TABLE['on'] = cfg.on = slots.on = Slots.shared = True
    cfg.text, cfg.mode, cfg.number, ITEMS[0], ARRAY[0] = 'sharp', Mode.ON, np.float32(1), 1, 1
    helper.__defaults__, swapped.__code__ = (True,), flag.__code__
    NAMES.add('on'), counter.data.add_(1), steps.data.add_(1), other.train(), enclose()
    cached.cache_clear()
Slots.shared = False
"""
CONDITIONS = """True; True; True
    ; FLAG; flag(); TABLE['on']; TABLE.get('on'); cfg.on; slots.on; lazy.on
    ; cfg.text == 'sharp'; cfg.mode is Mode.ON; cfg.mode.value; cfg.number > 0; ITEMS[0]; sum(ITEMS)
    ; 'on' in NAMES; ARRAY[0]; counter > 0; steps > 0
    ; other.training; enclosed(); helper(); cached()
    ; swapped(); Slots.shared; counting.on; getattr(self, 'chosen', False); not self.training
    ; {v}.shape[0] % 2; {v}.numel() > 3000; {v}.dtype is torch.float64; {v}.requires_grad
    ; self.training and not torch.is_grad_enabled(); {v}.abs().max() > 3; random.random() < 0.5"""
STATEMENTS = """{v} = {v}.clamp(-0.7, 0.7); {v} = {v} * 1.5
    ; {v} = {v} / 3; {v} = {v} + 0.25; {v} = -{v}
    ; {v} = {v}.tanh(); {v} = {v} * {v}; {v} = {v} + {v}; {v} = {v} - {v}.sum(-1).unsqueeze(-1) / 9
    ; {v} = {v}.relu(); {v} = {v}.detach(); {v} = {v}.half().to({v}.dtype); {v} = Scale.apply({v})
    ; {v} = {v}.roll(1, 0); {v} = {v}.roll(1, 1); {v} = {v}.roll(1, -1); {v} = {v}.flip(-1)
    ; {v} = {v}.transpose(0, 1).reshape({v}.shape); {v} = {v}.transpose(-1, -2).reshape({v}.shape)
    ; {v} = {v}[:1].expand({v}.shape).clone(); {v} = {v}[..., :1].expand({v}.shape).clone()
    ; {v} = F.pad({v}.flatten()[:-1], (0, 1)).view({v}.shape)
    ; {v} = torch.cat({v}.chunk(2, -1)[::-1], -1); {v} = F.normalize({v}, dim=-1)
    ; {v} = F.dropout({v}, 0.3, self.training); {v} = {v} * (1 + torch.rand({v}.shape[-1]))
    ; {v} = {v} * torch.rand(({v}.shape[0],) + (1,) * ({v}.dim() - 1)); torch.rand(3)
    ; {v} = {v} * (1 + torch.arange({v}.shape[-1]) % 2); {v} = {v}.softmax(-1)
    ; {v} = {v}.clone(); {v} = {v}.clone().mul_(2); {v} = F.layer_norm({v}, {v}.shape[-1:])
    ; w = {v} = {v}.clone()|w.view_as({v}).mul_(2); {v} = {v}.clone()|{v}[..., :1].zero_()
    ; {v} = {v}.clone()|{v}[..., 0] = 0; LOG.append({v}.detach().sum().item()); LOG.append(1)
    ; {v}.requires_grad and {v}.register_hook(lambda grad: LOG.append(grad.abs().sum().item()))
    ; self.kept = {v}.detach(); self.calls = getattr(self, 'calls', 0) + 1; TABLE['seen'] = 1
    ; counter.add_(1); np.random.rand(); {v} = {v} * (1 + counter); {v} = {v} * (1 + cfg.number)"""


def _listed(text):
    return [item.strip().replace('|', '\n') for item in text.split(';')]


@cache
def _parsed(file, edits):
    source = Path(file).read_text()
    for old, new in edits:
        assert old in source, old
        source = source.replace(old, new)
    return ast.parse(source)


def mutated(file, functions, seed, edits=()):
    """The code of `file` with one edit in one of `functions`, and that edit as text."""
    draw, tree = random.Random(seed), _parsed(file, edits)
    *owner, name = draw.choice(functions).split('.')
    place = next(i for i, n in enumerate(tree.body) if getattr(n, 'name', '') == [*owner, name][0])
    tree = ast.Module(list(tree.body), [])
    function = tree.body[place] = copy.deepcopy(tree.body[place])
    if owner:
        function = next(node for node in function.body if getattr(node, 'name', '') == name)
    edit = _change(function, draw) if draw.random() < 0.3 else _insert(function, draw, bool(owner))
    return compile(ast.fix_missing_locations(tree), file, 'exec'), f'{owner} {name}: {edit}'


def _insert(function, draw, is_method):
    places = [
        (body, i, statement.targets[0].id)
        for node in ast.walk(function)
        for body in (getattr(node, 'body', None), getattr(node, 'orelse', None))
        if isinstance(body, list)
        for i, statement in enumerate(body)
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    ]
    body, i, name = draw.choice(places)
    condition, statement = (
        draw.choice([item for item in _listed(text) if is_method or 'self' not in item])
        for text in (CONDITIONS, STATEMENTS)
    )
    is_map = 'torch.is_tensor({v}) and {v}.is_floating_point() and {v}.dim() > 1'
    text = f'if {is_map} and ({condition}):\n{textwrap.indent(statement, " ")}'.format(v=name)
    body.insert(i + 1, ast.parse(text).body[0])
    return f'after line {body[i].lineno}, {text}'


def _change(function, draw):
    """Change a number, an operator or a sign, or swap two neighbours in a call or a tuple."""
    swaps = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.USub: ast.UAdd}
    choices = []
    for node in (each for statement in function.body for each in ast.walk(statement)):
        items = getattr(node, 'elts', None) or (node.args if isinstance(node, ast.Call) else [])
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            choices.append((node, 'value', node.value + draw.choice([-1, 1])))
        elif type(getattr(node, 'op', None)) in swaps:
            choices.append((node, 'op', swaps[type(node.op)]()))
        elif len(items) > 1:
            i = draw.randrange(len(items) - 1)
            swapped = [*items[:i], items[i + 1], items[i], *items[i + 2 :]]
            choices.append((node, 'args' if isinstance(node, ast.Call) else 'elts', swapped))
    if not choices:
        return 'nothing'
    node, field, value = draw.choice(choices)
    setattr(node, field, value)
    return f'line {node.lineno} has {ast.unparse(node)}'


def module_of(code, package):
    """The edited file as a module of its own, with the prelude's state."""
    module = types.ModuleType('mutant')
    module.__package__ = package
    sys.modules[module.__name__] = module
    exec(_prelude(), vars(module))
    exec(code, vars(module))
    return module


@cache
def _prelude():
    return compile(PRELUDE, 'prelude', 'exec')
