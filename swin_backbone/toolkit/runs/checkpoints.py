"""Checking that a checkpoint is undamaged, and made for this model and these classes."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from ... import log
from ...errors import CheckpointError
from ...model import Swin
from ..config.lookup import classes_in
from ..config.weights import state_dict_of
from ..wording import short_list
from .record import CheckpointRecord

_ZIP_SIGNATURE = b'PK\3\4'


def find_damage(file: str | Path) -> str | None:
    """Say what is wrong with a file, by the checksums that torch writes and never compares."""
    if not Path(file).is_file():
        return None
    with open(file, 'rb') as stream:
        start = stream.read(len(_ZIP_SIGNATURE))
    if start != _ZIP_SIGNATURE and any(start):  # another format, which has no checksums
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if not member.CRC:  # torch can be told to write none
                    continue
                with archive.open(member) as stream:
                    while stream.read(2**20):
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        return f'{file} is damaged or cut short ({error})'
    return None


def first_undamaged(files: Iterable[Path]) -> Path | None:
    """Return the first undamaged file, and warn of those before it. None if there are no files."""
    damages: list[str] = []
    for file in files:
        damage = find_damage(file)
        if damage is None:
            for earlier in damages:
                log.warning(f'{earlier}. Using {file.name} instead')
            return file
        damages.append(damage)
    if damages:
        raise CheckpointError(f'{"; ".join(damages)}. The run has no other checkpoint')
    return None


def require_whole_model(model: nn.Module, checkpoint: dict, location: str) -> None:
    """Refuse a checkpoint without one of the heads, or with other shapes. mmengine only warns."""
    saved = state_dict_of(checkpoint)
    for name, part in _unwrapped(model).named_children():
        parameters = dict(part.named_parameters(name))
        if parameters and not any(key.startswith(f'{name}.') for key in saved):
            raise CheckpointError(f"{location} has no weights for the model's {name}")
        if name == 'backbone':  # it checks its own shapes
            continue
        for key, parameter in parameters.items():
            if key in saved and parameter.shape != saved[key].shape:
                raise CheckpointError(
                    f'{location} has {key} of shape {tuple(saved[key].shape)}, '
                    f'but the config makes it {tuple(parameter.shape)}. '
                    'Use the config that training saved in its work directory'
                )


def warn_of_unloaded_weights(model: nn.Module, checkpoint: dict, location: str) -> None:
    """Name the parameters that a checkpoint has not set. Our backbone reports its own."""
    model, saved = _unwrapped(model), state_dict_of(checkpoint)
    of_swin = {p for part in model.modules() if isinstance(part, Swin) for p in part.parameters()}
    unloaded = [
        key
        for key, parameter in model.named_parameters()
        if parameter not in of_swin and getattr(saved.get(key), 'shape', None) != parameter.shape
    ]
    if unloaded:
        listed = short_list(unloaded, 8)
        log.warning(f'{location} has nothing that fits {listed}. They are not loaded')


def require_same_classes(metainfo: dict | None, checkpoint: dict, location: str) -> None:
    """Refuse a data set in which a class takes another's place. A class may be renamed."""
    given, trained = classes_in(metainfo), CheckpointRecord.of(checkpoint).classes
    if not given or not trained or given == trained:
        return
    message = f'{location} was trained on the classes {trained!s:.300}, and not {given!s:.300}'
    has_moved = any(new != old and new in trained for new, old in zip(given, trained))
    if has_moved or len(given) != len(trained):
        raise CheckpointError(f'{message}. Give the same classes, in the same order')
    log.warning(f'{message}. They are matched by position')


def _unwrapped(model: nn.Module) -> nn.Module:
    """Return the model within DDP and test-time augmentation."""
    inner = getattr(model, 'module', None)
    return _unwrapped(inner) if isinstance(inner, nn.Module) else model
