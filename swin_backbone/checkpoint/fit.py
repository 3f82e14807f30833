"""A file's backbone -> the tensors for one model, or a refusal before any weight has changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..errors import CheckpointError
from .architecture import STEM, Architecture, describe
from .find import Backbone
from .report import Report
from .resize import adapt_stem, resize_grid, square_grid
from .wrappers import standard_names

GEOMETRY = ('relative_position_index', 'relative_coords_table')  # follow from the arguments


class Target(NamedTuple):
    """The model that a file is fitted to."""

    tensors: Mapping[str, Tensor]  # its state_dict
    pos_grid: tuple[int, int]  # of its position embedding
    originals: Collection[str] = ()  # the layers that it was built with
    name: str = 'Swin'


def fit(
    found: Backbone, model: Target, partial: bool = False, whole: bool = True
) -> tuple[dict[str, Tensor], Report]:
    """The file's tensors under the model's keys and in its shapes, and a report of the changes.

    Raises CheckpointError for a tensor that cannot be fitted, and if `whole` also for one that only
    the file or only the model has. With `partial`, those are cautions in the report instead.
    """
    model_names, pos_grid = _names(model.tensors, model.originals), model.pos_grid
    own = {name: model.tensors[key] for name, key in model_names.items()}
    standard = standard_names(model.tensors, model.originals)
    given = {
        name: found.tensors[key] for name, key in _names(found.tensors, model.originals).items()
    }
    theirs, ours = describe_file(given, found.source), describe(own)
    shared = min(len(theirs.depths), len(ours.depths))

    report = Report('', dropped=list(found.dropped))
    fitted, faults = {}, []
    for name, target in own.items():
        if name.endswith(GEOMETRY):
            continue
        value = given.get(name)
        if value is not None:
            value = _resize(name, value, target, found.pos_grid, pos_grid, report)
        if value is not None and _fits(value, target):
            fitted[name] = value
            continue
        report.fresh.append(name)
        if value is not None:
            faults.append(f'{name} is {_kind(value)} in the file and {_kind(target)} in the model')
        elif whole and name in standard and _must_match(name, shared):
            faults.append(f'the file lacks {name}')
    unused = [name for name in given if name not in fitted and not name.endswith(GEOMETRY)]
    report.dropped += unused
    if whole:
        extra = [name for name in unused if name not in own and _must_match(name, shared)]
        faults += [f'the model lacks {name}' for name in extra]

    stated, used = found.stated_windows, ours.pretrained_window_sizes
    if stated and ours.version == 2 and stated[:shared] != used[:shared]:
        faults.append(
            f'by its config.json it was trained with other windows than {used}, '
            f'and needs pretrained_window_sizes={stated}'
        )
    if faults:
        mismatch = _explain(theirs, ours, shared, faults)
        if not (partial and fitted):
            remedy = '' if partial else ' To load only what fits, set allow_partial_load=True.'
            raise CheckpointError(
                f'{found.source} does not fit this {model.name}: {mismatch}.{remedy}'
            )
        report.cautions.append(f'a partial load: {mismatch}')
    report.cautions += _cautions(found, theirs, ours, shared)
    report.heading = (
        f'{model.name}: {len(fitted)} of {len(fitted) + len(report.fresh)} tensors loaded from '
        f'{found.source} (V{theirs.version}, {found.family} layout'
        + (f', prefix {found.prefix!r})' if found.prefix else ')')
    )
    fitted.update({name: value for name, value in own.items() if name.endswith(GEOMETRY)})
    return {model_names[name]: value for name, value in fitted.items()}, report


def describe_file(tensors: Mapping[str, Tensor], source: str) -> Architecture:
    """`describe`, with a CheckpointError that names the file if its shapes make no sense."""
    try:
        return describe(tensors)
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise CheckpointError(
            f'{source} has tensors of shapes that no Swin has: {error}'
        ) from error


def _names(tensors: Mapping[str, Tensor], originals: Collection[str]) -> dict[str, str]:
    """Name -> key, where the name is the standard one if the tensor has one."""
    standard = {key: name for name, key in standard_names(tensors, originals).items()}
    return {
        standard.get(key, key): key for key, value in tensors.items() if isinstance(value, Tensor)
    }


def _must_match(name: str, shared: int) -> bool:
    """Whether a tensor is in the stem or the `shared` stages. A merge is in the one it feeds."""
    match = re.match(r'stages\.(\d+)\.(downsample)?', name)
    return int(match[1]) + bool(match[2]) < shared if match else name.startswith('patch_embed.')


def _fits(value: Tensor, target: Tensor) -> bool:
    return value.shape == target.shape and value.is_floating_point() == target.is_floating_point()


def _kind(tensor: Tensor) -> str:
    return f'{tuple(tensor.shape)}' + ('' if tensor.is_floating_point() else f' {tensor.dtype}')


def _resize(
    name: str,
    value: Tensor,
    target: Tensor,
    file_grid: tuple[int, int] | None,
    model_grid: tuple[int, int],
    report: Report,
) -> Tensor:
    """`value` in the shape of `target` where that has a meaning; otherwise as it is."""
    if value.dim() != target.dim() or not value.is_floating_point():
        return value
    if name == STEM and value.shape != target.shape and value[:, 0].shape == target[:, 0].shape:
        report.resized.append(f'stem, {value.shape[1]} to {target.shape[1]} channels')
        return adapt_stem(value, target.shape[1])
    if name.endswith('relative_position_bias_table') and value.shape[1] == target.shape[1]:
        old, new = square_grid(len(value)), square_grid(len(target))
        if old and new and old != new:
            report.resized.append(f'bias tables, window {(old[0] + 1) // 2} to {(new[0] + 1) // 2}')
            return resize_grid(value, old, new)
    if name == 'absolute_pos_embed' and value.shape[2] == target.shape[2]:
        same_length = value.shape == target.shape
        old = file_grid or (model_grid if same_length else square_grid(value.shape[1]))
        if old and old != model_grid:
            report.resized.append(f'position embedding, {old} to {model_grid}')
            return resize_grid(value[0], old, model_grid)[None]
    return value


def _explain(theirs: Architecture, ours: Architecture, shared: int, faults: list[str]) -> str:
    """Say how file and model differ: by their arguments if those do, and otherwise by tensors."""

    def common(name: str, architecture: Architecture) -> Any:
        value = getattr(architecture, name)
        return value[:shared] if name in ('depths', 'num_heads') else value

    names = 'version embed_dims patch_size depths num_heads mlp_ratio qkv_bias patch_norm'.split()
    differing = [
        name
        for name in names
        if common(name, theirs) != common(name, ours) and getattr(theirs, name) is not None
    ]
    if not differing:
        return '; '.join(faults[:3]) + (f', and {len(faults) - 3} more' if len(faults) > 3 else '')
    has, fits = (', '.join(f'{n}={getattr(a, n)}' for n in differing) for a in (ours, theirs))
    return f'the model has {has}, and the file needs {fits}'


def _cautions(found: Backbone, theirs: Architecture, ours: Architecture, shared: int) -> list[str]:
    cautions = []
    if len(theirs.depths) != len(ours.depths):
        cautions.append(
            f'the file has {len(theirs.depths)} stages, and the model {len(ours.depths)}'
        )
    if theirs.use_abs_pos_embed and not ours.use_abs_pos_embed:
        cautions.append('these weights were trained with use_abs_pos_embed=True')
    trained = theirs.pretrained_window_sizes
    if found.stated_windows:
        pass  # `fit` has compared them
    elif theirs.version == ours.version == 2 and None in trained:
        cautions.append(
            'the file does not say which windows it was trained with. If they are not '
            f'{ours.pretrained_window_sizes}, give them as pretrained_window_sizes'
        )
    elif (
        theirs.version == ours.version and trained[:shared] != ours.pretrained_window_sizes[:shared]
    ):
        cautions.append(
            f'to keep the position bias as trained, set pretrained_window_sizes={trained}'
        )
    if found.other_copies:
        cautions.append(f'the file has another copy, which prefix={found.other_copies[0]!r} loads')
    return cautions
