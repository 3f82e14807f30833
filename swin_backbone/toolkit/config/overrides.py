"""`--cfg-options`, with a warning for each that changes nothing. mmengine accepts any key."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from mmengine.config import Config
from mmengine.registry import HOOKS, METRICS

from ... import log
from ...errors import UsageError
from .lookup import class_of, parameters_of
from .paths import move_paths, paths_in

_TRAINING = {
    *('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler', 'auto_scale_lr'),
    *('val_dataloader', 'val_cfg', 'val_evaluator', 'activation_checkpointing', 'compile'),
    *('efficient_conv_bn_eval', 'resume'),
}
_READ = _TRAINING | {
    *('model', 'data_preprocessor', 'test_dataloader', 'test_cfg', 'test_evaluator', 'load_from'),
    *('default_hooks', 'custom_hooks', 'custom_imports', 'default_scope', 'env_cfg', 'launcher'),
    *('log_level', 'log_processor', 'visualizer', 'randomness', 'experiment_name', 'work_dir'),
    *('model_wrapper_cfg', 'find_unused_parameters', 'sync_bn', 'runner_type', 'strategy'),
    *('tta_model', 'tta_pipeline', 'check_data', 'mixed_precision', 'image_sizes', 'accelerate'),
}
# Other classes refuse an argument that they do not know. Some of these take any.
_LENIENT = dict(val_evaluator=METRICS, test_evaluator=METRICS, default_hooks=HOOKS)
_ABSENT = object()


def apply_overrides(cfg: Config, options: Mapping[str, Any], training: bool = True) -> None:
    """Merge the options into a config that has just been read."""
    for key, value in options.items():
        reason = None
        if key == 'data_root' and cfg.get(key):
            # A config copies `data_root` around as it is read, so setting it would do nothing.
            readers = [name for name in cfg if name.endswith(('_dataloader', '_evaluator'))]
            move_paths(cfg, cfg.data_root, str(value), readers)
            if not any(path.startswith(str(value)) for path in paths_in(cfg)):
                reason = 'no data set lies in data_root'
        else:
            reason = _why_unread(cfg, key, training)
        if reason:
            log.warning(f'--cfg-options {key} has no effect: {reason}')
    merge_options(cfg, options)


def merge_options(cfg: Config, options: Mapping[str, Any]) -> None:
    """Set each dotted key to its value."""
    try:
        cfg.merge_from_dict(copy.deepcopy(dict(options)))
    except (TypeError, KeyError, AttributeError) as error:
        raise UsageError(f'--cfg-options does not fit {cfg.filename}: {error}') from error


def warn_of_replaced(cfg: Config, options: Mapping[str, Any]) -> None:
    """Name the options whose value a later edit has replaced."""
    for key, value in options.items():
        if (final := _at(cfg, key)) != value and not isinstance(value, dict):
            now = 'removed' if final is _ABSENT else f'set to {final!r:.80}'
            log.warning(f'--cfg-options {key} has no effect: it was then {now} by a flag')


def settings_in(node: Any, place: str = '') -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting that is read."""
    if isinstance(node, Config):
        node = {key: value for key, value in node.to_dict().items() if key in _READ}
    if isinstance(node, list) and any(isinstance(child, dict) for child in node):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield place[1:], node
        return
    for key, child in node.items():
        yield from settings_in(child, f'{place}.{key}')


def _why_unread(cfg: Config, key: str, training: bool) -> str | None:
    top, (place, _, name) = key.partition('.')[0], key.rpartition('.')
    keys = [other for other, _ in settings_in(cfg)]
    namesakes = [other for other in keys if other.endswith(f'.{name}')][:3]
    if top not in _READ:
        meant = get_close_matches(key, keys, 1, 0.85) or namesakes
        return f'OpenMMLab does not read {top} once the config has been loaded{_asking(meant)}'
    if top in _TRAINING and not training:
        return f'only training reads {top}'
    part = _at(cfg, place)
    if not isinstance(part, dict) or name in part:
        return None
    if key.startswith(('model.train_cfg.', 'model.test_cfg.')) and 'type' not in part:
        known = list(part)  # a plain dict, from which the model takes what it likes
        if deeper := [other for other in namesakes if other.startswith(f'{place}.')]:
            return f'this model reads {" and ".join(deeper)}'
    elif top in _LENIENT and 'type' in part:
        known = parameters_of(class_of(cfg, _LENIENT[top], part['type']))
    else:
        return None
    meant = [] if name in known else get_close_matches(name, known, 1, 0.85)
    return f'{place} has no {name}{_asking([f"{place}.{meant[0]}"])}' if meant else None


def _asking(meant: list[str]) -> str:
    return f'. Did you mean {" or ".join(meant)}?' if meant else ''


def _at(node: Any, key: str) -> Any:
    for part in key.split('.'):
        if isinstance(node, (list, tuple)) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        elif isinstance(node, (dict, Config)) and part in node:
            node = node[part]
        else:
            return _ABSENT
    return node
