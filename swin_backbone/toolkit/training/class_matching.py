"""Starting from a trained model whose classes differ: its outputs are matched to ours by name."""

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
from ..runs.record import CheckpointRecord
from ..wording import short_list

# The layers of mmdet and mmseg that have outputs for each class.
_CLASS_LAYER = re.compile(
    r'(.+)\.((?!rpn_)\w+_cls|cls_embed|cls_branches|label_embedding|fc_reg|conv_logits|conv_seg)'
    r'(?:\.\d+)?\.(weight|bias)'
)
# A head's attribute that says that such a layer serves all classes alike.
_AGNOSTIC_FLAGS = dict(fc_reg='reg_class_agnostic', conv_logits='class_agnostic')
# How far below the background's logit a new class starts. A pixel takes the highest class, so any
# margin will do. An object's score must stay under 0.01, and leave the others' scores as they are.
_PIXEL_MARGIN, _OBJECT_MARGIN = 1.0, 6.0


class ClassMatchingHook(Hook):
    """Rearranges a checkpoint's outputs for this run's classes, before the model loads them."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner.cfg.get('resume') or 'state_dict' not in checkpoint:
            return
        old_classes = CheckpointRecord.of(checkpoint).classes
        new_classes = classes_in(getattr(runner.train_dataloader.dataset, 'metainfo', None))
        if old_classes == new_classes or set(old_classes).isdisjoint(new_classes):
            return
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        match_classes(checkpoint['state_dict'], model, old_classes, new_classes)
        message = 'Classes are matched by name'
        added = [name for name in new_classes if name not in old_classes]
        if added:
            message += f'. New: {short_list(added)}'
        log.info(message)


def match_classes(
    saved: dict[str, Tensor], model: nn.Module, old_classes: list[str], new_classes: list[str]
) -> None:
    """Change the `saved` outputs for the old classes, in place, into the model's for the new."""
    old_indices = {name: index for index, name in enumerate(old_classes)}
    sources = torch.tensor([old_indices.get(name, -1) for name in new_classes])
    is_known = sources >= 0
    for key, initial in model.state_dict().items():
        match = _CLASS_LAYER.fullmatch(key)
        if not match or key not in saved:
            continue
        head, layer, kind = match.groups()
        if layer in _AGNOSTIC_FLAGS:
            if getattr(model.get_submodule(head), _AGNOSTIC_FLAGS[layer], False):
                continue
        old = saved[key]
        # A detector's classifier has a last row for the background.
        has_background = (len(old), len(initial)) == (len(old_classes) + 1, len(new_classes) + 1)
        extra_rows = 1 if has_background else 0
        rows_each, rest = divmod(len(old) - extra_rows, len(old_classes))
        if rest or initial.shape != (rows_each * len(new_classes) + extra_rows, *old.shape[1:]):
            continue

        new = initial.detach().to('cpu', copy=True)
        old = old.to(new)
        if has_background or layer == 'conv_seg':  # new classes start as a less likely background
            background, margin = (-1, _OBJECT_MARGIN) if has_background else (0, _PIXEL_MARGIN)
            new[:] = old[background]
            if kind == 'bias':
                new[: len(new_classes)] -= margin + math.log(max(int((~is_known).sum()), 1))
        old_rows = _rows(len(old_classes), rows_each, layer)
        new_rows = _rows(len(new_classes), rows_each, layer)
        new[new_rows[is_known]] = old[old_rows[sources[is_known]]]
        saved[key] = new


def _rows(classes: int, rows_each: int, layer: str) -> Tensor:
    """Return (classes, rows_each) indices. Boxes lie as (class, 4), scores as (anchor, class)."""
    rows = torch.arange(classes * rows_each)
    return rows.view(classes, rows_each) if layer == 'fc_reg' else rows.view(rows_each, classes).T
