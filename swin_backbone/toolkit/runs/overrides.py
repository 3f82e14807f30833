"""Warnings for `--cfg-options` that change nothing, which mmengine accepts without a word."""

from __future__ import annotations

import copy
import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from ... import log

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
    *('tta_model', 'tta_pipeline', 'check_data', 'image_sizes'),
}
_LIBRARIES = ('mm', 'swin_backbone', 'torch.optim', 'torch.nn', 'torch.utils.data', 'torch.amp')
_ABSENT = object()


class _Override(NamedTuple):
    key: str
    value: Any
    is_new: bool


def note_overrides(cfg: Config, options: dict[str, Any]) -> None:
    """Before they are merged. The note is no setting, so it is not saved."""
    vars(cfg)['_overrides'] = [
        _Override(key, copy.deepcopy(value), _at(cfg, key) is _ABSENT)
        for key, value in options.items()
    ]


def warn_of_unread_overrides(cfg: Config, *, training: bool) -> None:
    """Once the config is final, and its toolbox imported."""
    for override in vars(cfg).get('_overrides', ()):
        if reason := _why_unread(cfg, override, training):
            log.warning(f'--cfg-options {override.key} has no effect: {reason}')


def _why_unread(cfg: Config, override: _Override, training: bool) -> str | None:
    parts = override.key.split('.')
    if override.key == 'data_root' and not override.is_new:
        used = any(str(value).startswith(str(override.value)) for _, value in settings_in(cfg))
        return None if used else 'no data set lies in data_root'
    if parts[0] not in _READ:
        if _is_in_source(parts[0], _own_packages(cfg)):  # a user's hook may read `runner.cfg`
            return None
        return f'nothing reads {parts[0]} once the config has been loaded{_guess(cfg, parts)}'
    if parts[0] in _TRAINING and not training:
        return f'only training reads {parts[0]}'
    if (final := _at(cfg, override.key)) != override.value and not isinstance(override.value, dict):
        now = 'removed' if final is _ABSENT else f'set to {final!r:.80}'
        return f'it was then {now}, by --data or by another flag'
    if not override.is_new or 'custom_keys' in parts:
        return None
    # A constructor refuses a name that it does not know, unless it takes **kwargs. These do not.
    is_free = parts[0] == 'model' and parts[1:2] in (['train_cfg'], ['test_cfg'])
    if is_free and len(parts) == 3 and (meant := _namesakes(cfg, parts, '.'.join(parts[:2]))):
        return f'this model reads {" and ".join(meant)}'
    if not _is_in_source(parts[-1], (*_LIBRARIES, *_own_packages(cfg))):
        return f'no code that is loaded knows the name {parts[-1]}{_guess(cfg, parts)}'
    return None


def _at(node: Any, key: str) -> Any:
    for part in key.split('.'):
        if isinstance(node, (list, tuple)) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        elif isinstance(node, (dict, Config)) and part in node:
            node = node[part]
        else:
            return _ABSENT
    return node


def settings_in(node: Any, place: str = '') -> Iterator[tuple[str, Any]]:
    """The dotted key and the value of each setting that is read."""
    if isinstance(node, Config):
        node = {key: value for key, value in node.to_dict().items() if key in _READ}
    if isinstance(node, list) and any(isinstance(child, dict) for child in node):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield place[1:], node
        return
    for key, child in node.items():
        yield from settings_in(child, f'{place}.{key}')


def _namesakes(cfg: Config, parts: list[str], within: str = '') -> list[str]:
    keys = (key for key, _ in settings_in(cfg) if key != '.'.join(parts))
    return [key for key in keys if key.startswith(within) and key.endswith(f'.{parts[-1]}')][:3]


def _guess(cfg: Config, parts: list[str]) -> str:
    given = '.'.join(parts)
    others = [key for key, _ in settings_in(cfg) if key != given]
    meant = difflib.get_close_matches(given, others, 1, 0.85) or _namesakes(cfg, parts)
    return f'. Did you mean {" or ".join(meant)}?' if meant else ''


def _own_packages(cfg: Config) -> tuple[str, ...]:
    """What the config imports, or names in a dotted type, beyond the libraries."""
    imports = (cfg.get('custom_imports') or {}).get('imports') or []
    types = [str(value) for key, value in settings_in(cfg) if key.endswith('.type')]
    named = [*([imports] if isinstance(imports, str) else imports), *types]
    return tuple({name.partition('.')[0] for name in named if not name.startswith(_LIBRARIES)})


def _is_in_source(name: str, packages: tuple[str, ...]) -> bool:
    word = re.compile(rb'\b%s\b' % re.escape(name.encode(errors='replace')))
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(packages):
            file = Path(getattr(module, '__file__', None) or '')
            if file.suffix == '.py' and word.search(file.read_bytes()):
                return True
    return False
