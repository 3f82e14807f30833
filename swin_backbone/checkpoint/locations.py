"""Paths, URLs and hub names, as loaders for mmengine's `CheckpointLoader`.

They replace mmengine's own, which fail on current torch or run code from the file. So mmdet's
`train.py --resume` and `init_detector` work too, as soon as this package is imported.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import torch
from filelock import FileLock
from mmengine.fileio import get_local_path
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import CheckpointError, require
from .read import FOLDER_FILES, read

# mmengine shows a model only the tensors. For messages: tensor -> the file it came from.
_ORIGINS = WeakIdKeyDictionary()


class MissingCheckpoint(CheckpointError, FileNotFoundError):
    """Also what mmengine's own loader raises, for callers that expect that."""


def register_loaders() -> None:
    # mmengine logs a loader's name without its first ten letters.
    for prefixes, loader in (
        ('', load_from_local),
        (('http://', 'https://'), load_from_http),
        (('hf-hub:', 'hf_hub:'), load_from_huggingface),
        (
            ('torchvision://', 'modelzoo://', 'open-mmlab://', 'openmmlab://', 'mmcls://'),
            load_from_zoo,
        ),
        ((r'(\S+\:)?s3://', r'(\S+\:)?petrel://'), load_from_storage),
    ):
        CheckpointLoader.register_scheme(prefixes, loader, force=True)


def load(location: str | os.PathLike[str]) -> Any:
    """Whatever is saved at `location`, on the CPU. Schemes that others register work too."""
    location = os.fspath(location)
    return CheckpointLoader._get_checkpoint_loader(location)(location, 'cpu')


def origin(tensors: Mapping[str, Any]) -> str:
    """The file that these tensors were read from. Without any, the latest that is still open."""
    known = [_ORIGINS.get(value) for value in tensors.values() if isinstance(value, torch.Tensor)]
    names = known if tensors else list(_ORIGINS.values())
    return next((name for name in reversed(names) if name), 'the state_dict')


def load_from_local(location: str, map_location: Any = None) -> Any:
    path = Path(location).expanduser()
    if not path.exists():
        raise MissingCheckpoint(f'checkpoint {location} does not exist')
    return _read(path, location, map_location)


def load_from_http(location: str, map_location: Any = None) -> Any:
    cache = Path(torch.hub.get_dir()) / 'checkpoints'
    name = Path(unquote(urlparse(location).path)).name
    if (cache / name).is_file():  # where stock keeps it, and where offline clusters put it
        return _read(cache / name, f'{cache / name} (the cached {location})', map_location)

    # Our own downloads also go by the address, since many files are called model.pth.
    path = cache / f'{hashlib.sha256(location.encode()).hexdigest()[:12]}-{name}'
    cache.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with FileLock(f'{path}.lock'):  # the first rank to get here downloads for all
            if not path.exists():
                try:
                    torch.hub.download_url_to_file(location, str(path), progress=os.isatty(2))
                except OSError as error:
                    raise CheckpointError(f'{location} cannot be downloaded: {error}') from error
    try:
        return _read(path, location, map_location)
    except CheckpointError:
        path.unlink(missing_ok=True)  # or an error page would be the answer for ever
        raise


def load_from_huggingface(location: str, map_location: Any = None) -> Any:
    """`hf-hub:owner/name` or `hf-hub:owner/name@revision`. The hub's client locks its cache."""
    hub = require('huggingface_hub', f'Reading {location}')
    repository, _, revision = location.partition(':')[2].lstrip('/').partition('@')
    for patterns in ('model*.safetensors*', 'pytorch_model*.bin*'):
        try:
            folder = Path(
                hub.snapshot_download(
                    repository, revision=revision or None, allow_patterns=patterns
                )
            )
        except Exception as error:  # its errors share no base class
            cause = str(error).strip().partition('\n\nPlease')[0]
            raise CheckpointError(f'{location} cannot be downloaded: {cause}') from error
        if any((folder / file).exists() for file in FOLDER_FILES):
            break
    return _read(folder, location, map_location)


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
        address = os.path.join(mmengine_checkpoint._get_mmengine_home(), address)
    content = CheckpointLoader._get_checkpoint_loader(address)(address, map_location)
    return mmengine_checkpoint._process_mmcls_checkpoint(content) if scheme == 'mmcls' else content


def load_from_storage(location: str, map_location: Any = None) -> Any:
    with get_local_path(location, backend_args={'backend': 'petrel'}) as path:
        return _read(Path(path), location, map_location)


def _read(path: Path, name: str, map_location: Any) -> Any:
    content = read(path, name, map_location)
    if isinstance(content, dict):
        if isinstance(content.get('meta'), dict):
            content['meta'].pop('config', None)  # Runner.resume would execute this text
        weights = content.get('state_dict', content.get('model', content))
        for value in weights.values() if isinstance(weights, dict) else ():
            if isinstance(value, torch.Tensor):
                _ORIGINS[value] = name
    return content
