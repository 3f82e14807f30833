"""Copies get edited. Each gives its own result, fused or not."""

import copy
import gc
import random
import re
import threading
import weakref

import pytest
import torch
from torch import nn

from swin_backbone import accelerate
from swin_backbone.errors import UsageError

from ..helpers import assert_maps_close
from . import copies
from .models import assert_accelerates, assert_alike, blocks

MASK = 'float(-100.0)'
ADDS_MASK = '+ mask.unsqueeze(1).unsqueeze(0)'
SHIFTS = 'if self.shift_size > 0:'
BUILDS_NORM = 'self.norm2 = norm_layer(dim)'
RESIDUAL = 'x = shortcut + self.drop_path(x)'
CALLS_BLOCK = 'x = blk(x, attn_mask)'
DROPS = 'attn = self.attn_drop(attn)'
PADS = 'x = F.pad(x, (0, 0, pad_l, pad_r, pad_t, pad_b))'


def also(line, more, indent=8):
    return line, f'{line}\n{" " * indent}{more}'


# The edits, and how many of the four blocks stay fused whole. The maps have 9x12 and 5x6 tokens.
EDITS = {
    'a weak mask': ([(MASK, '-1.5')], 4),
    'an infinite mask': ([(MASK, "float('-inf')")], 4),
    'no mask': ([('attn_mask = mask_matrix', 'attn_mask = None')], 4),
    'a mask that rewards': ([(MASK, '1.5')], 2),
    'a mask that attention doubles': ([(ADDS_MASK, f'{ADDS_MASK} * 2')], 4),
    'a mask that the block weakens': ([('= mask_matrix', '= mask_matrix / 64')], 4),
    'a mask for unshifted blocks too': ([('attn_mask = None', 'attn_mask = mask_matrix')], 2),
    'a parent that masks one more pair': (
        [(CALLS_BLOCK, 'm = attn_mask.clone(); m[0, 0, 1] = -100; x = blk(x, m)')],
        2,
    ),
    'a parent that masks another seam': (
        [('shift_size = window_size // 2\n', 'shift_size = 1\n')],
        2,
    ),
    'another scale': ([('head_dim ** -0.5', 'head_dim ** -0.3')], 4),
    'a scale that is applied twice': ([('q * self.scale', 'q * self.scale**2')], 4),
    'another scale in one stage': ([('q * self.scale', 'q * self.scale * (1 + (C > 32))')], 4),
    'an extra layer': (
        [
            also(BUILDS_NORM, 'self.adapter = nn.Linear(dim, dim)'),
            (RESIDUAL, f'{RESIDUAL} + self.adapter(x)'),
        ],
        4,
    ),
    'layer scale': (
        [
            also(BUILDS_NORM, 'self.gamma = nn.Parameter(torch.ones(dim))'),
            (RESIDUAL, 'x = shortcut + self.drop_path(self.gamma * x)'),
        ],
        0,
    ),
    'an approximate GELU': ([('act_layer()', "nn.GELU('tanh')")], 0),
    'no shift on a small map': ([(SHIFTS, 'if self.shift_size > 0 and min(H, W) > 5:')], 4),
    'no shift on a large map': ([(SHIFTS, 'if self.shift_size > 0 and W < 12:')], 4),
    'a shift only on a large map': ([(SHIFTS, 'if self.shift_size > 0 and W >= 12:')], 4),
    'another shift on a large map': (
        [
            ('(-self.shift_size, -self.shift_size)', '(-self.shift_size, -2 - (W > 11))'),
            ('(self.shift_size, self.shift_size)', '(self.shift_size, 2 + (W > 11))'),
        ],
        3,
    ),
    'no shift back': ([('(self.shift_size, self.shift_size)', '(0, 0)')], 2),
    'another padding': ([(PADS, PADS[:-1] + ', value=1.0)')], 0),
    'a detached shortcut in one stage': (
        [('shortcut = x\n', 'shortcut = x.detach() if self.num_heads > 2 else x\n')],
        2,
    ),
    'detached attention': ([(DROPS, 'attn = attn.detach()')], 0),
    'another way without gradients': (
        [(DROPS, 'attn = attn * (0.5 + torch.is_grad_enabled())')],
        0,
    ),
    'a block that is skipped at random': (
        [('shortcut = x\n', 'shortcut = x\n        if np.random.rand() < 0: return x\n')],
        0,
    ),
    'a stored attention map': ([also(DROPS, 'self.last_map = attn.detach()')], 0),
}


@pytest.mark.parametrize('name', EDITS)
def test_an_edited_block(name, steps, warnings):
    edits, fused = EDITS[name]
    model, x = copies.detector(*edits)
    model(x)  # so that whatever it stores is there already
    assert_accelerates(model, x)
    assert '-'.join(steps).count('Branch-Branch') >= fused and bool(warnings) == (fused < 4)
    assert (steps.count('Branch') == 8) == (fused == 4)


@pytest.mark.parametrize(
    'edit',
    [
        ('[x0, x1, x2, x3]', '[x0, x2, x1, x3]'),
        ('0, W % 2, 0, H % 2)', 'W % 2, 0, H % 2, 0)'),
        ('(0, self.patch_size[1] - W % self.patch_size[1]))', "(0, -W % 4, 0, 0), 'replicate')"),
    ],
)
def test_an_edited_merge_or_stem(edit, steps, warnings):
    assert_accelerates(*copies.detector(edit))
    assert (steps.count('Branch'), steps.count('Patches'), len(warnings)) == (8, 1, 1)


def test_the_value_of_a_blocks_own_mask_at_each_size(steps, warnings):
    model, x = copies.swinir(('-100.0', '-1.5'))
    fast = assert_accelerates(model, x)
    assert_alike(fast, model, x[:, :, :8])
    for each in (fast, model):  # its buffer, which serves only the size that it was built for
        blocks(each)[1].attn_mask.mul_(2)
    assert_alike(fast, model, x[:, :, :8])
    assert steps.count('Branch') == 12 and not warnings
    for each in (fast, model):
        blocks(each)[1].attn_mask[0, 0, 1] = -9
    assert_alike(fast, model, x[:, :, :8])
    assert steps.count('Branch') == 14 and 'attn_mask is not the standard' in warnings[0]


@pytest.mark.parametrize('mode', [torch.no_grad, torch.inference_mode])
def test_a_parent_whose_mask_depends_on_the_image(mode, steps):
    edit = (CALLS_BLOCK, f'{CALLS_BLOCK}; attn_mask[0, 0, 1:] -= 9 * (x.mean() > 30)')
    model, x = copies.detector(edit, depths=[4, 2])
    fast, counts = accelerate(copy.deepcopy(model)), []
    for level in (0, 100, 0):
        for each in (fast, model):
            each.eval().model.patch_embed.norm.bias.data.fill_(level)
        with mode():
            assert_maps_close(fast(x), model(x), 1e-3)
        counts.append(steps.count('Branch') // 2)
        steps.clear()
    assert counts == [6, 4, 6]


def test_a_mask_that_is_learned(steps):
    learned = (CALLS_BLOCK, 'x = blk(x, attn_mask * self.strength / 100)')
    made = also('self.depth = depth', 'self.strength = nn.Parameter(torch.ones(1))')
    assert_accelerates(*copies.detector(learned, made))
    assert steps.count('Branch') == 4


LATER = {
    'a flag': lambda code, block: setattr(block.attn, 'sharp', True),
    'a flag of its file': lambda code, block: setattr(code, 'SHARP', True),
    'a function of its file': lambda code, block: setattr(
        code,
        'window_reverse',
        lambda w, _, height, width: w.reshape(-1, height, width, w.shape[-1]),
    ),
    'another module': lambda code, block: setattr(block.mlp, 'act', nn.ReLU()),
    'a method': lambda code, block: setattr(block.mlp, 'forward', torch.tanh),
    'a hook': lambda code, block: block.attn.softmax.register_forward_hook(lambda *a: a[2] * 2),
    'the index': lambda code, block: block.attn.relative_position_index.zero_(),
    'dropout': lambda code, block: setattr(block.attn.attn_drop, 'p', 0.5),
}


@pytest.mark.parametrize('change', LATER)
def test_a_change_after_the_first_call_takes_effect(change, steps, warnings):
    code = copies.detector_code(
        ('q * self.scale', 'q * self.scale * (1 + (SHARP or self.sharp))'),
        ('class Mlp', 'SHARP = False\nclass Mlp'),
        also('self.softmax = nn.Softmax(dim=-1)', 'self.sharp = False'),
    )
    model, x = copies.detector(code=code, depths=[2], num_heads=[2], out_indices=[0])
    fast = accelerate(copy.deepcopy(model))
    fast(x)
    assert steps.count('Branch') == 4 and not warnings
    for each in (fast, model):
        LATER[change](code, blocks(each)[1])
    assert_alike(fast, model, x)


def test_a_hook_on_a_layer_that_the_copy_never_calls(steps):
    model, x = copies.detector(('self.qkv(x)', 'F.linear(x, self.qkv.weight, self.qkv.bias)'))
    blocks(model)[0].attn.qkv.register_forward_hook(lambda *a: a[2] * 2)
    assert_accelerates(model, x)
    assert steps.count('Branch') == 8


def test_a_probe_leaves_pythons_generator_as_it_was():
    model, _ = copies.detector(('shortcut = x\n', "shortcut = x; __import__('random').random()\n"))
    state = random.getstate()
    accelerate(model)
    assert random.getstate() == state


def test_a_size_that_the_copy_refuses_gets_its_own_error():
    model, _ = copies.swinir()
    block, errors = blocks(model)[1], []
    for each in (accelerate(copy.deepcopy(block)), block):
        with pytest.raises(RuntimeError) as caught:
            each(torch.zeros(1, 35, 20), (5, 7))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    'more, reason',
    [
        (
            'attn = attn.clamp(-50, 50)',
            r'its attention has clamp \(SwinTransformer.py, line 1\d\d\)',
        ),
        ('self.recorder.maps.append(attn)', r'it calls attn\.recorder\.maps\.append \('),
        ('WindowAttention.maps.append(attn)', r'it calls WindowAttention\.maps\.append'),
        ('self.last_map = attn', r'it stores attn\.last_map'),
        ('self.callback(attn)', r'it calls attn\.callback'),
        ('attn.retain_grad()', 'it calls retain_grad'),
        ('if attn.max() > 1e4: attn = attn / 2', 'it calls max'),
        ('if self.count: attn = attn * 2', r'it depends on the values of attn\.count'),
        ('global LAST; LAST = attn', 'it stores the global LAST'),
        ('print(end="")', 'it calls print'),
    ],
)
def test_the_reason_names_the_users_code(more, reason, steps, warnings):
    made = """self.recorder, self.callback = types.SimpleNamespace(maps=[]), [].append
        WindowAttention.maps = []; self.register_buffer('count', torch.zeros(()))"""
    logits = 'attn = attn + relative_position_bias.unsqueeze(0)'
    edits = also(logits, more), also('self.softmax = nn.Softmax(dim=-1)', made)
    model, x = copies.detector(*edits, ('class Mlp', 'import types\nclass Mlp'))
    accelerate(model)
    first = blocks(model)[0].attn
    assert not (first.recorder.maps or first.maps or first.callback.__self__)
    model(x)
    assert 'Branch' not in steps and len(warnings) == 1 and re.search(reason, warnings[0])


def test_a_write_through_data_is_noticed(steps):
    model, x = copies.swinir(shape=(2, 3, 8, 8))
    fast = assert_accelerates(model, x)
    for change in (lambda b: b.attn.relative_position_index, lambda b: b.attn_mask):
        for each in (fast, model):
            change(blocks(each)[1]).data.view(-1)[1] = 5
        assert_alike(fast, model, x)
    assert steps.count('Branch') == 4 + 2 + 2


def test_another_threads_draws_are_never_repeated(steps):
    model, x = copies.detector(drop_path_rate=0)
    drawn, done = [], threading.Event()

    def draw():
        while not done.wait(0.001):
            drawn.append(float(torch.rand((), dtype=torch.float64)))

    torch.manual_seed(5)
    thread = threading.Thread(target=draw)
    thread.start()
    try:
        accelerate(model)
        for width in range(20, 45, 4):
            model(x[..., :width])
    finally:
        done.set()
        thread.join()
    torch.manual_seed(5)
    assert drawn == [float(torch.rand((), dtype=torch.float64)) for _ in drawn] != []
    assert steps.count('Branch') == 7 * 8


CASTING = """
import threading
mutex, interrupted = threading.RLock(), False

def check_for_interruption():
    global interrupted
    with mutex:
        if interrupted:
            interrupted = False
            raise KeyboardInterrupt

def cast(layer, x):
    check_for_interruption()
    to = dict(dtype=x.dtype, device=x.device, non_blocking=False, copy=False)
    return layer.weight.to(**to), None if layer.bias is None else layer.bias.to(**to)

class Linear(nn.Linear):
    def forward(self, *args, **kwargs):
        return F.linear(args[0], *cast(self, args[0]))

class LayerNorm(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, self.normalized_shape, *cast(self, x), self.eps)

class Conv2d(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, *cast(self, x))

class Mlp"""


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
def test_layers_that_cast_their_weights_to_the_input(dtype, steps, warnings):
    edits = [(f'nn.{name}', name) for name in ('Linear', 'LayerNorm', 'Conv2d')]
    model, x = copies.detector(*edits, ('class Mlp', CASTING))
    model.to(dtype).eval()
    assert_maps_close(accelerate(copy.deepcopy(model))(x), model(x))
    assert (steps.count('Branch'), steps.count('Patches')) == (8, 2) and not warnings


def test_a_setting_that_changes_at_every_call_is_not_traced_for_ever(steps, warnings):
    counts = also(DROPS, 'self.calls = getattr(self, "calls", 0) + 1')
    model, x = copies.detector(counts, depths=[1], num_heads=[2], out_indices=[0])
    accelerate(model)
    for _ in range(25):
        model(x)
    assert blocks(model)[0].attn.calls == 25
    assert steps.count('Branch') == 2 * 16 and 'keeps changing' in warnings[0]


def test_a_hook_that_changes_its_block_is_an_error():
    model, x = copies.detector()
    attn = blocks(accelerate(model))[0].attn
    attn.qkv.register_forward_hook(lambda *_: setattr(attn, 'scale', 1.0))
    with pytest.raises(UsageError, match='changes a setting'):
        model(x)


def test_a_trace_keeps_no_tensor_of_the_call():
    model, x = copies.detector()
    block, tokens = blocks(accelerate(model))[0], torch.randn(1, 35, 32)
    block.H, block.W, kept = 5, 7, [weakref.ref(tokens), weakref.ref(block.norm1.weight)]
    gc.disable()
    try:
        block(tokens, None)
        del tokens
        assert kept[0]() is None
    finally:
        gc.enable()
    del model, block
    gc.collect()
    assert kept[1]() is None
