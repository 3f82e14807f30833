"""Raising a detector's cap on detections for an image that is more crowded than it expects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..config.lookup import dicts_in

_CAPS = ('max_per_img', 'max_per_image')
_LEAST_DEFAULT = 100  # mmdet's and the recipes' caps are at least this, so a lower one was chosen
_FACTORS = (4, 16, 64)


class DetectionCap:
    """The most objects that a detector reports, and the caps on their candidates.

    Args:
        overridden: The dotted keys that the user has set. A cap among them is never raised.
    """

    def __init__(self, detector: Any, overridden: Iterable[str]) -> None:
        last_stage = getattr(detector, 'roi_head', detector)
        settings = getattr(last_stage, 'test_cfg', None) or {}
        self.most: int | None = next((settings[key] for key in _CAPS if key in settings), None)
        # A model of queries has no NMS, and no more objects to give than it has queries.
        can_rise = 'nms' in settings and (self.most or 0) >= _LEAST_DEFAULT
        is_chosen = any(key.endswith(_CAPS) for key in overridden)
        self.factors = _FACTORS if can_rise and not is_chosen else ()
        self._detector = detector

    @contextmanager
    def raised(self, factor: int) -> Iterator[None]:
        """Multiply the caps of every stage for a while."""
        parts = dicts_in([getattr(part, 'test_cfg', None) for part in self._detector.modules()])
        caps = [(part, key, part[key]) for part in parts for key in {*_CAPS, 'nms_pre'} & {*part}]
        try:
            for part, key, value in caps:
                if value > 0:
                    part[key] = value * factor
            yield
        finally:
            for part, key, value in caps:
                part[key] = value
