"""Whether a checkpoint is undamaged, and made for this model and these classes."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from ... import log
from ...errors import CheckpointError
from ..config_tree import dicts_in


def damage(file: str | Path) -> str | None:
    """torch writes a checksum for each tensor, but does not compare it as it reads."""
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
    """Names those that it passes over. None only if there are no files."""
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
    """mmengine only warns of a head that stays random, and then scores it."""
    saved = {
        k.removeprefix('module.'): v for k, v in checkpoint.get('state_dict', checkpoint).items()
    }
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


def classes_of(checkpoint: dict) -> list[str]:
    meta = checkpoint.get('meta') or {}
    names = {key.lower(): value for key, value in (meta.get('dataset_meta') or meta).items()}
    return _listed(names.get('classes'))


def reads_classes_as_text(cfg: Any) -> bool:
    """Such a model, like Grounding DINO, can be asked for any class."""
    return any('language_model' in part for part in dicts_in(cfg.model))


def require_same_classes(classes: Sequence[str] | None, checkpoint: dict, source: str) -> None:
    """A class may be renamed, but none may take another's place."""
    given, trained = _listed(classes), classes_of(checkpoint)
    if not given or not trained or given == trained:
        return
    fact = f'{source} was trained on the classes {trained!s:.300}, and not {given!s:.300}'
    shared = set(given) & set(trained)
    if len(given) != len(trained) or any(a != b and a in shared for a, b in zip(given, trained)):
        raise CheckpointError(f'{fact}. Give the same classes, in the same order')
    log.warning(f'{fact}. They are matched by position')


def _listed(classes: Sequence[str] | None) -> list[str]:
    return [classes] if isinstance(classes, str) else list(classes or ())
