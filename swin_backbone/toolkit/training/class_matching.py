"""Starting from a trained model: its classes are matched by name, and a rate of 0 keeps it."""

from __future__ import annotations

import math
import re

import torch
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import Tensor, nn

from ... import log
from ..config.lookup import classes_in
from ..config.weights import classes_of
from ..data.folders import some

# The layers of mmdet and mmseg that have outputs for each class.
_CLASS_LAYER = re.compile(
    r'(.+)\.((?!rpn_)\w+_cls|cls_embed|cls_branches|label_embedding|fc_reg|conv_logits|conv_seg)'
    r'(?:\.\d+)?\.(weight|bias)'
)
_AGNOSTIC = dict(fc_reg='reg_class_agnostic', conv_logits='class_agnostic')
# How far below the background's logit a new class starts. A pixel takes the highest class, so any
# margin will do. An object's score must stay under 0.01, and leave the others' scores as they are.
_PIXEL_MARGIN, _OBJECT_MARGIN = 1.0, 6.0


class ContinuingHook(Hook):
    """Rearranges a checkpoint's outputs for this run's classes, before the model loads them."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        then = classes_of(checkpoint) if 'state_dict' in checkpoint else []
        now = classes_in(getattr(runner.train_dataloader.dataset, 'metainfo', None))
        if runner.cfg.get('resume') or then == now or not set(then) & set(now):
            return
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        match_classes(checkpoint['state_dict'], model, then, now)
        added = [name for name in now if name not in then]
        log.info('Classes are matched by name' + (f'. New: {some(added)}' if added else ''))

    def before_train(self, runner: Runner) -> None:
        if is_standing_still(runner):  # batch norm learns its statistics without the optimizer
            for module in runner.model.modules():
                if hasattr(module, 'running_mean'):
                    module.momentum = 0.0


def is_standing_still(runner: Runner) -> bool:
    """True if the learning rate is 0."""
    return runner.cfg.optim_wrapper.get('optimizer', {}).get('lr') == 0


def match_classes(
    saved: dict[str, Tensor], model: nn.Module, then: list[str], now: list[str]
) -> None:
    """Change the `saved` outputs for the classes `then` into the model's, for the classes `now`."""
    places = {name: place for place, name in enumerate(then)}
    sources = torch.tensor([places.get(name, -1) for name in now])
    is_known = sources >= 0
    for key, fresh in model.state_dict().items():
        if not (match := _CLASS_LAYER.fullmatch(key)) or (old := saved.get(key)) is None:
            continue
        head, layer, kind = match.groups()
        if getattr(model.get_submodule(head), _AGNOSTIC.get(layer, ''), False):
            continue
        has_background = (len(old), len(fresh)) == (len(then) + 1, len(now) + 1)
        count, rest = divmod(len(old) - has_background, len(then))  # outputs for each class
        if rest or (count * len(now) + has_background, *old.shape[1:]) != fresh.shape:
            continue

        new = fresh.detach().to('cpu', copy=True)
        old = old.to(new)
        if has_background or layer == 'conv_seg':  # new classes start as a less likely background
            margin = _OBJECT_MARGIN if has_background else _PIXEL_MARGIN
            new[:] = old[-1 if has_background else 0]
            if kind == 'bias':
                new[: len(now)] -= margin + math.log(max(int((~is_known).sum()), 1))
        old_rows, new_rows = (_rows(len(names), count, layer) for names in (then, now))
        new[new_rows[is_known]] = old[old_rows[sources[is_known]]]
        saved[key] = new


def _rows(classes: int, count: int, layer: str) -> Tensor:
    """Return (classes, count) outputs. Boxes lie as (class, 4), and scores as (anchor, class)."""
    rows = torch.arange(classes * count)
    return rows.view(classes, count) if layer == 'fc_reg' else rows.view(count, classes).T
