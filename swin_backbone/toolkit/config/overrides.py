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

# The top-level keys that are read once a config has been loaded.
_READ_IN_TRAINING = {
    *('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler', 'auto_scale_lr'),
    *('val_dataloader', 'val_cfg', 'val_evaluator', 'activation_checkpointing', 'compile'),
    *('efficient_conv_bn_eval', 'resume'),
}
_READ = _READ_IN_TRAINING | {
    *('model', 'data_preprocessor', 'test_dataloader', 'test_cfg', 'test_evaluator', 'load_from'),
    *('default_hooks', 'custom_hooks', 'custom_imports', 'default_scope', 'env_cfg', 'launcher'),
    *('log_level', 'log_processor', 'visualizer', 'randomness', 'experiment_name', 'work_dir'),
    *('model_wrapper_cfg', 'find_unused_parameters', 'sync_bn', 'runner_type', 'strategy'),
    *('tta_model', 'tta_pipeline', 'check_data', 'mixed_precision', 'image_sizes', 'accelerate'),
}
# Other classes refuse an argument that they do not know. Some of these take any.
_TAKE_ANY_ARGUMENT = dict(val_evaluator=METRICS, test_evaluator=METRICS, default_hooks=HOOKS)
_ABSENT = object()


def apply_overrides(cfg: Config, options: Mapping[str, Any], training: bool = True) -> None:
    """Merge the options into a config that has just been read."""
    for key, value in options.items():
        if key == 'data_root' and cfg.get(key):
            has_moved = _move_data_root(cfg, str(value))
            reason = None if has_moved else 'no data set lies in data_root'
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
        final = _value_at(cfg, key)
        if final != value and not isinstance(value, dict):
            change = 'removed' if final is _ABSENT else f'set to {final!r:.80}'
            log.warning(f'--cfg-options {key} has no effect: it was then {change} by a flag')


def settings_in(node: Any, prefix: str = '') -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting that is read."""
    if isinstance(node, Config):
        node = {key: value for key, value in node.to_dict().items() if key in _READ}
    if isinstance(node, list) and any(isinstance(child, dict) for child in node):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield prefix.removesuffix('.'), node
        return
    for key, child in node.items():
        yield from settings_in(child, f'{prefix}{key}.')


def _move_data_root(cfg: Config, root: str) -> bool:
    """Move the data sets, and return whether there were any. Each has its own copy of the path."""
    readers = [name for name in cfg if name.endswith(('_dataloader', '_evaluator'))]
    move_paths(cfg, cfg.data_root, root, readers)
    return any(path.startswith(root) for path in paths_in(cfg))


def _why_unread(cfg: Config, key: str, training: bool) -> str | None:
    """Say why nothing will read a dotted key. None if something may."""
    top = key.partition('.')[0]
    parent, _, name = key.rpartition('.')
    all_keys = [other for other, _ in settings_in(cfg)]
    namesakes = [other for other in all_keys if other.endswith(f'.{name}')][:3]
    if top not in _READ:
        reason = f'OpenMMLab does not read {top} once the config has been loaded'
        meant = _near_misses(key, all_keys) or namesakes
        return f'{reason}. Did you mean {" or ".join(meant)}?' if meant else reason
    if top in _READ_IN_TRAINING and not training:
        return f'only training reads {top}'

    part = _value_at(cfg, parent)
    if not isinstance(part, dict) or name in part:
        return None
    if key.startswith(('model.train_cfg.', 'model.test_cfg.')) and 'type' not in part:
        known = list(part)  # a plain dict, from which the model takes what it likes
        deeper = [other for other in namesakes if other.startswith(f'{parent}.')]
        if deeper:
            return f'this model reads {" and ".join(deeper)}'
    elif top in _TAKE_ANY_ARGUMENT and 'type' in part:
        known = parameters_of(class_of(cfg, _TAKE_ANY_ARGUMENT[top], part['type']))
    else:
        return None
    meant = _near_misses(name, known)
    if name in known or not meant:
        return None
    return f'{parent} has no {name}. Did you mean {parent}.{meant[0]}?'


def _near_misses(word: str, known: list[str]) -> list[str]:
    return get_close_matches(word, known, n=1, cutoff=0.85)


def _value_at(node: Any, key: str) -> Any:
    for part in key.split('.'):
        if isinstance(node, (list, tuple)) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        elif isinstance(node, (dict, Config)) and part in node:
            node = node[part]
        else:
            return _ABSENT
    return node
