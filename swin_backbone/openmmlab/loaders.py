"""Our reader as the loaders of mmengine's `CheckpointLoader`, for every model in the process.

They replace mmengine's own, which fail on current torch or run code from the file. So mmdet's
`train.py --resume` and `init_detector` work too, as soon as this package is imported.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.fileio import get_local_path
from mmengine.logging import HistoryBuffer, print_log
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader
from torch.utils.weak import WeakIdKeyDictionary

from ..checkpoint import locations, unpickle
from ..checkpoint.read import read
from ..errors import CheckpointError
from . import internals

# mmengine shows a model only the tensors. For messages: tensor -> the file it came from.
_ORIGINS = WeakIdKeyDictionary()
# The file that mmengine is putting into a model now. None in a user's own `load_state_dict`.
FILE_BEING_LOADED: ContextVar[str | None] = ContextVar('file_being_loaded', default=None)


class _History(HistoryBuffer):
    """Becomes a HistoryBuffer, without the functions that mmengine pickles along with one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = HistoryBuffer  # a pickle only ever gets a throwaway subclass
        HistoryBuffer.__init__(
            self, state['_log_history'], state['_count_history'], state['max_length']
        )


class _Config(dict):
    """A ConfigDict's items, which is all that it holds."""

    def __setstate__(self, state: Any) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def register_loaders() -> None:
    """Make mmengine read every checkpoint with our reader."""
    for kind, stand_in in ((HistoryBuffer, _History), (ConfigDict, _Config)):
        unpickle.STAND_INS[f'{kind.__module__}.{kind.__name__}'] = stand_in
    # mmengine logs a loader's name without its first ten letters.
    for prefixes, loader in (
        ('', load_from_local),
        (locations.HTTP, load_from_http),
        (locations.HUB, load_from_huggingface),
        (
            ('torchvision://', 'modelzoo://', 'open-mmlab://', 'openmmlab://', 'mmcls://'),
            load_from_zoo,
        ),
        ((r'(\S+\:)?s3://', r'(\S+\:)?petrel://'), load_from_storage),
    ):
        CheckpointLoader.register_scheme(prefixes, loader, force=True)
    internals.around_each_load(_naming_the_file)


def load(location: str | os.PathLike[str], map_location: Any = 'cpu') -> Any:
    """Return whatever is saved at `location`. Schemes that others have registered work too."""
    location = os.fspath(location)
    return internals.loader_for(location)(location, map_location)


@contextmanager
def _naming_the_file(state_dict: Mapping[str, Any]) -> Iterator[None]:
    names = map(_ORIGINS.get, _weights(state_dict))
    token = FILE_BEING_LOADED.set(next(filter(None, names), 'the checkpoint'))
    try:
        yield
    finally:
        FILE_BEING_LOADED.reset(token)


def load_from_local(location: str, map_location: Any = None) -> Any:
    return _handed_over(locations.load_local(location, map_location), location)


def load_from_http(location: str, map_location: Any = None) -> Any:
    return _handed_over(locations.load_http(location, map_location), location)


def load_from_huggingface(location: str, map_location: Any = None) -> Any:
    return _handed_over(locations.load_hub(location, map_location), location)


def load_from_zoo(location: str, map_location: Any = None) -> Any:
    scheme, _, name = location.partition('://')
    if scheme == 'mmcls':
        address = mmengine_checkpoint.get_mmcls_models().get(name)
    elif scheme in ('torchvision', 'modelzoo'):
        address = mmengine_checkpoint.get_torchvision_models().get(name)
    else:
        name = mmengine_checkpoint.get_deprecated_model_names().get(name, name)
        address = mmengine_checkpoint.get_external_models().get(name)
    if address is None:
        raise CheckpointError(f'{location}: mmengine knows no model of that name')
    if not address.startswith(('http://', 'https://')):
        address = os.path.join(internals.zoo_folder(), address)
    content = load(address, map_location)
    return internals.backbone_of_classifier(content) if scheme == 'mmcls' else content


def load_from_storage(location: str, map_location: Any = None) -> Any:
    with get_local_path(location, backend_args={'backend': 'petrel'}) as path:
        return _handed_over(read(Path(path), location, map_location), location)


def _handed_over(content: Any, name: str) -> Any:
    if isinstance(content, dict) and isinstance(content.get('meta'), dict):
        content['meta'].pop('config', None)  # Runner.resume would execute this text
    for tensor in _weights(content):
        _ORIGINS[tensor] = name
    swapped = unpickle.placeholders_in(content)
    if swapped:
        listed = ', '.join(f'{place} ({kind})' for kind, place in swapped.items())
        message = (
            f'{name} holds objects that only their own code could rebuild, so they are read as '
            f'dicts of their data: {listed}. If you need them and trust the file, use torch.load'
        )
        print_log(message, 'current', logging.WARNING)
    return content


def _weights(content: Any) -> list[torch.Tensor]:
    if not isinstance(content, dict):
        return []
    weights = content.get('state_dict', content.get('model', content))
    values = weights.values() if isinstance(weights, dict) else ()
    return [value for value in values if isinstance(value, torch.Tensor)]
