"""Whether a checkpoint is undamaged, and made for this model and these classes."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from ... import log
from ...errors import CheckpointError
from ...model import Swin
from ..config.evaluation_flags import USUAL_SCORE_THR
from ..config.lookup import classes_in
from ..config.weights import classes_of, tensors_of
from ..data.folders import some


def damage(file: str | Path) -> str | None:
    """Return what is wrong with a file, by the checksums that torch writes and never compares."""
    if not Path(file).is_file():
        return None
    with open(file, 'rb') as stream:
        head = stream.read(4)
    if head != b'PK\3\4' and any(head):  # another format, which has no checksums
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            for member in filter(lambda member: member.CRC, archive.infolist()):
                with archive.open(member) as stream:
                    while stream.read(2**20):
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        return f'{file} is damaged or cut short ({error})'
    return None


def first_whole(files: Iterable[Path]) -> Path | None:
    """Return the first undamaged file, and name those before it. None if there are no files."""
    faults: list[str] = []
    for file in files:
        if fault := damage(file):
            faults.append(fault)
            continue
        for fault in faults:
            log.warning(f'{fault}. Using {file.name} instead')
        return file
    if faults:
        raise CheckpointError(f'{"; ".join(faults)}. The run has no other checkpoint')
    return None


def require_whole_model(model: nn.Module, checkpoint: dict, source: str) -> None:
    """Refuse a checkpoint without one of the heads, or with other shapes. mmengine only warns."""
    model, saved = _unwrapped(model), tensors_of(checkpoint)
    for part, module in model.named_children():
        own = dict(module.named_parameters(part))
        if own and not any(key.startswith(f'{part}.') for key in saved):
            raise CheckpointError(f"{source} has no weights for the model's {part}")
        for key in own if part != 'backbone' else ():  # it checks its own
            if key in saved and own[key].shape != saved[key].shape:
                raise CheckpointError(
                    f'{source} has {key} of shape {tuple(saved[key].shape)}, '
                    f'but the config makes it {tuple(own[key].shape)}. '
                    'Use the config that training saved in its work directory'
                )


def warn_of_fresh_weights(model: nn.Module, checkpoint: dict, source: str) -> None:
    """Name the parameters that a checkpoint has not set. Our backbone reports its own."""
    model, saved = _unwrapped(model), tensors_of(checkpoint)
    ours = {p for part in model.modules() if isinstance(part, Swin) for p in part.parameters()}
    fresh = [
        key
        for key, parameter in model.named_parameters()
        if parameter not in ours and getattr(saved.get(key), 'shape', None) != parameter.shape
    ]
    if fresh:
        log.warning(f'{source} has nothing that fits {some(fresh, 8)}. They are not loaded')


def score_thr_of(checkpoint: dict) -> float:
    """Return the score threshold that validation chose for these weights, or else the usual one."""
    validation = (checkpoint.get('meta') or {}).get('validation')
    return (isinstance(validation, dict) and validation.get('score_thr')) or USUAL_SCORE_THR


def require_same_classes(metainfo: dict | None, checkpoint: dict, source: str) -> None:
    """Refuse a data set in which a class takes another's place. A class may be renamed."""
    given, trained = classes_in(metainfo), classes_of(checkpoint)
    if not given or not trained or given == trained:
        return
    fact = f'{source} was trained on the classes {trained!s:.300}, and not {given!s:.300}'
    shared = set(given) & set(trained)
    if len(given) != len(trained) or any(a != b and a in shared for a, b in zip(given, trained)):
        raise CheckpointError(f'{fact}. Give the same classes, in the same order')
    log.warning(f'{fact}. They are matched by position')


def _unwrapped(model: nn.Module) -> nn.Module:
    """Return the model within DDP and test-time augmentation."""
    while isinstance(inner := getattr(model, 'module', None), nn.Module):
        model = inner
    return model
