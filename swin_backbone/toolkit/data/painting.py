"""Ordering the outlines that a segmenter learns, so that painting them loses none unnoticed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from . import outlines
from .labels import Data, Instance, LabelledImage
from .notes import Notes
from .outlines import Size

_HIDDEN_SHARE = 0.9  # an outline of which later ones cover more was not meant to lie below them


def in_painting_order(data: Data) -> Data:
    """Move each outline that a later, larger one hides to the top. Count those still hidden."""
    notes = Notes()

    def reorder(image: LabelledImage) -> LabelledImage:
        instances, size = list(image.instances), image.size
        below = [
            i for i in _hidden(instances, size, _HIDDEN_SHARE) if _is_inset(instances, i, size)
        ]
        if below:
            below.sort(key=lambda index: -outlines.area(instances[index].outline, size))
            order = [index for index in range(len(instances)) if index not in below] + below
            instances = [instances[index] for index in order]
        lost = _hidden(instances, size, 1)
        notes.add(
            'objects left out: later outlines of other classes cover them', image.path, len(lost)
        )
        kept = (one for index, one in enumerate(instances) if index not in lost)
        return replace(image, instances=tuple(kept))

    return data.map_images(reorder).with_notes(notes)


def _hidden(instances: Sequence[Instance], size: Size, share: float) -> list[int]:
    """Return the indices of the objects of which later ones of other classes cover this share."""
    if len({(one.name, one.is_crowd) for one in instances}) < 2:
        return []
    hidden = []
    for index, instance in enumerate(instances):
        above = [
            other.outline
            for other in instances[index + 1 :]
            if (other.name != instance.name or other.is_crowd) and _boxes_meet(instance, other)
        ]
        if above and not instance.is_crowd:
            if outlines.covered_share(instance.outline, above, size) >= share:
                hidden.append(index)
    return hidden


def _is_inset(instances: Sequence[Instance], index: int, size: Size) -> bool:
    """Whether the object lies mostly within one larger, later object that is learned."""
    outline = instances[index].outline
    return any(
        not other.is_crowd
        and outlines.area(other.outline, size) * _HIDDEN_SHARE > outlines.area(outline, size)
        and outlines.covered_share(outline, [other.outline], size) >= 0.5
        for other in instances[index + 1 :]
    )


def _boxes_meet(a: Instance, b: Instance) -> bool:
    if not (a.box and b.box):
        return True
    (ax, ay, aw, ah), (bx, by, bw, bh) = a.box, b.box
    return ax <= bx + bw and bx <= ax + aw and ay <= by + bh and by <= ay + ah
