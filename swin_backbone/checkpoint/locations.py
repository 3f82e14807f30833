"""Paths, URLs and hub names -> what is saved there."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import torch
from filelock import FileLock

from ..errors import CheckpointError, require
from . import hub
from .read import FOLDER_FILES, read

HTTP, HUB = ('http://', 'https://'), ('hf-hub:', 'hf_hub:')


class MissingCheckpoint(CheckpointError, FileNotFoundError):
    """A path that does not exist. mmengine's callers expect a FileNotFoundError for that."""


def load(location: str | os.PathLike[str]) -> Any:
    """Whatever is saved at `location`, on the CPU."""
    location = os.fspath(location)
    if location.startswith(HTTP):
        return load_http(location, 'cpu')
    if location.startswith(HUB):
        return load_hub(location, 'cpu')
    if '://' in location:  # such as open-mmlab:// and s3://
        loader = require('mmengine.runner', f'Reading {location}').CheckpointLoader
        return loader.load_checkpoint(location, 'cpu')
    return load_local(location, 'cpu')


def load_config(location: str | os.PathLike[str]) -> dict[str, Any]:
    """The `config.json` that transformers and timm keep beside their weights, if there is one."""
    location = os.fspath(location)
    if location.startswith(HUB):
        file = hub.download_first(location, ('config.json',))
    else:
        path = Path(location).expanduser()
        file = (path.parent if path.name in FOLDER_FILES else path) / 'config.json'
    try:
        return dict(json.loads(file.read_bytes())) if file and file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise CheckpointError(f'{file} cannot be read: {error}') from error


def load_local(location: str, map_location: Any = None) -> Any:
    path = Path(location).expanduser()
    if not path.exists():
        raise MissingCheckpoint(f'checkpoint {location} does not exist')
    return read(path, location, map_location)


def load_http(location: str, map_location: Any = None) -> Any:
    """Whatever is saved at a URL, which is downloaded once into torch's hub folder."""
    cache = Path(torch.hub.get_dir()) / 'checkpoints'
    name = Path(unquote(urlparse(location).path)).name
    if (cache / name).is_file():  # where stock keeps it, and where offline clusters put it
        return read(cache / name, f'{cache / name} (the cached {location})', map_location)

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
        return read(path, location, map_location)
    except CheckpointError:
        path.unlink(missing_ok=True)  # or an error page would be the answer for ever
        raise


def load_hub(location: str, map_location: Any = None) -> Any:
    return read(hub.download_weights(location), location, map_location)
