"""A local file or folder -> what was saved in it."""

from __future__ import annotations

import json
import pickletools
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ..errors import CheckpointError, UsageError, require
from ..torch_internals import SUBMODULES_KEY, validate_sparse_tensors
from .unpickle import PickleModule, Placeholder

# What `save_pretrained` and timm write, in order of preference.
FOLDER_FILES = (
    'model.safetensors',
    'model.safetensors.index.json',
    'pytorch_model.bin',
    'pytorch_model.bin.index.json',
)
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # opens the format that torch wrote before 1.6


def read(path: Path, name: str, map_location: Any = 'cpu') -> Any:
    """Return what is saved at `path`, or raise CheckpointError. The content decides the format.

    `name` is what the user called the file, for messages.
    """
    try:
        if path.is_dir():
            return _read_folder(path, name, map_location)
        with torch.sparse.check_sparse_tensor_invariants():  # or a wrong index could crash torch
            content = _read_file(path, name, map_location)
            validate_sparse_tensors()  # torch.load has done so, but not a plain pickle
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = error.strerror if isinstance(error, OSError) and error.filename else None
        cause = cause or f'it is truncated, damaged or no checkpoint ({error!r:.200})'
        raise CheckpointError(f'{name} cannot be read: {cause}') from error
    if isinstance(content, Placeholder) and (SUBMODULES_KEY in content or not content):
        raise CheckpointError(
            f'{name} holds a pickled {content.original}, which only running its code could '
            'rebuild. Save its state_dict() instead'
        )
    return content


def _read_file(path: Path, name: str, map_location: Any) -> Any:
    with path.open('rb') as file:
        head = file.read(256)
    if head[8:9] == b'{' and head[5:8] == b'\0\0\0':  # a header's length, then its JSON
        return require('safetensors.torch', f'Reading {name}').load_file(path)
    fault = _not_a_checkpoint(head)
    if fault:
        raise CheckpointError(f'{name} is {fault}')

    if head.startswith(b'PK'):
        _check_archive(path, name)
    elif not _is_legacy_torch(head):  # detectron2's plain pickle
        with path.open('rb') as file:
            return PickleModule.load(file, encoding='latin1')
    with path.open('rb') as file:  # given a path, torch would choose a format by the suffix
        return torch.load(file, map_location, PickleModule, weights_only=False)


def _not_a_checkpoint(head: bytes) -> str | None:
    """What a file is instead, if its first bytes show that it is no checkpoint."""
    text = head.lstrip(b'\xef\xbb\xbf \t\r\n')
    if not head:
        return 'empty: its download or copy failed'
    if text.startswith(b'version https://git-lfs'):
        return 'a Git LFS pointer, not the weights. Run: git lfs pull'
    if text.startswith(b'<'):
        return 'an HTML or XML page, probably the error page of a failed download'
    if text.startswith(b'{'):
        return 'JSON text, not weights'
    if head.startswith(b'\x1f\x8b'):
        return 'a gzip archive: unpack it first'
    return None


def _is_legacy_torch(head: bytes) -> bool:
    return any(argument == _TORCH_MAGIC for _, argument, _ in islice(_opcodes(head), 3))


def _opcodes(head: bytes) -> Any:
    try:
        yield from pickletools.genops(head)
    except ValueError:  # `head` ends within an opcode
        return


def _check_archive(path: Path, name: str) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {member.rpartition('/')[2] for member in archive.namelist()}
    if 'constants.pkl' in members:  # torch.load would hand it to the TorchScript interpreter
        raise CheckpointError(f'{name} is a TorchScript program. Save its state_dict() instead')
    if 'data.pkl' not in members:
        raise CheckpointError(f'{name} is a zip archive, but no checkpoint: unpack it first')


def _read_folder(folder: Path, name: str, map_location: Any) -> Any:
    file = next((folder / file for file in FOLDER_FILES if (folder / file).is_file()), None)
    if file is None:
        raise CheckpointError(f'{name} is a folder with none of {", ".join(FOLDER_FILES)}')
    tensors = {}
    for shard in shard_names(file, name):
        tensors.update(read(folder / shard, f'{name}/{shard}', map_location))
    return tensors


def shard_names(file: Path, folder_name: str) -> list[str]:
    """The files that hold the weights, given one of `FOLDER_FILES`."""
    if file.suffix != '.json':
        return [file.name]
    try:
        shards = json.loads(file.read_bytes())['weight_map'].values()
        return sorted({Path(shard).name for shard in shards})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CheckpointError(f'{folder_name}/{file.name} cannot be read: {error!r}') from error
