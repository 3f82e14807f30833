"""Telling the shades of a soft edge from the colours of classes.

A class fills areas, so it is *solid*. A shade is thin, and lies between two solid colours.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations

import cv2
import numpy as np

_LEAST_SHARE_INSIDE = 0.2  # of a solid value's pixels, which have only their like around them
_MOST_OFF_THE_LINE = 12  # in levels of 8 bits
_LEAST_CONTRAST = 64
_MIDDLE = (0.1, 0.9)  # of the way from one colour to the other. A wide blur is flat near its ends


def solid_values(pixels: np.ndarray) -> frozenset[int]:
    """Return the values that fill areas of (H, W) uint8 pixels."""
    is_inside = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    inside, everywhere = (
        cv2.calcHist([pixels], [0], where, [256], [0, 256]).ravel()
        for where in (is_inside.view(np.uint8), None)
    )
    return frozenset(np.flatnonzero(inside > _LEAST_SHARE_INSIDE * everywhere).tolist())


def rgb_of(colours: Collection[str]) -> np.ndarray:
    """Return (N, 3) floats for colours such as '#ff0000'."""
    return np.array([[*bytes.fromhex(colour[1:])] for colour in colours], float).reshape(-1, 3)


def ends_of(colours: np.ndarray, solid: np.ndarray) -> np.ndarray | None:
    """Return (2, 3): the dark and the light colour that all `colours` are blends of, or None."""
    if not len(solid):
        return None
    dark = solid[solid.sum(1).argmin()]
    light, solid_light = (some[np.abs(some - dark).sum(1).argmax()] for some in (colours, solid))
    if np.abs(solid_light - dark).sum() >= 0.75 * np.abs(light - dark).sum():
        light = solid_light  # sharp resizing overshoots
    if np.abs(light - dark).max() < _LEAST_CONTRAST:
        return None
    ends = np.stack([dark, light])
    return ends if _are_on_line(colours, ends).all() else None


def fractions(colours: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return how far each colour lies along the way from the first end to the second."""
    way = ends[1] - ends[0]
    return (colours - ends[0]) @ way / (way @ way)


def in_the_middle(colours: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return which colours lie between the ends, and close to neither."""
    along = fractions(colours, ends)
    return (along > _MIDDLE[0]) & (along < _MIDDLE[1]) & _are_on_line(colours, ends)


def blends_among(colours: Collection[str], solid: Collection[str]) -> list[str]:
    """Return the thin colours that lie between any two solid ones."""
    thin = sorted(set(colours) - set(solid))
    rgb, is_blend = rgb_of(thin), np.zeros(len(thin), bool)
    if thin:
        for ends in combinations(rgb_of(solid), 2):
            is_blend |= in_the_middle(rgb, np.stack(ends))
    return [colour for colour, found in zip(thin, is_blend) if found]


def _are_on_line(colours: np.ndarray, ends: np.ndarray) -> np.ndarray:
    on_line = ends[0] + fractions(colours, ends)[:, None] * (ends[1] - ends[0])
    return np.abs(colours - on_line).max(1, initial=0) <= _MOST_OFF_THE_LINE
