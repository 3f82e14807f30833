"""The transforms that a saved config names with `_scope_='swin_backbone.toolkit.data'`.

mmengine imports this module when it meets that scope. The first keeps the name
`LoadImageFromFile` and takes no argument of ours, because the toolboxes' inferencers look for that
name, and swap it for their own when they are given an array. So the scaling is a second one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine import fileio, registry

from ...errors import UsageError
from .images import decode, read_bytes
from .scaling import Scaling, scale_by_bit_depth

SCOPE = 'swin_backbone.toolkit.data'
TRANSFORMS = registry.Registry('transform', parent=registry.TRANSFORMS, scope=SCOPE)


@TRANSFORMS.register_module(['LoadImageFromFile', 'LoadImageFromNDArray', 'InferencerLoader'])
class LoadImage:
    """Loads a path, an array, or a dict with either. mmseg asks for it by all three names."""

    def __init__(self, to_float32: bool = False, backend_args: dict | None = None) -> None:
        self.to_float32, self.backend_args = to_float32, backend_args

    def __call__(self, source: Any) -> dict[str, Any]:
        key = 'img' if isinstance(source, np.ndarray) else 'img_path'
        results: Any = source if isinstance(source, dict) else {key: source}
        path, pixels = results.setdefault('img_path', None), results.get('img')
        if pixels is None:
            content = fileio.get(path, self.backend_args) if self.backend_args else read_bytes(path)
            pixels, _, with_alpha = decode(content, path)
            if with_alpha is not None:  # only `ScaleBands` knows whether the model takes that band
                results['img_with_alpha'] = self._converted(with_alpha)
        results['img'] = self._converted(pixels)
        results['img_shape'] = results['ori_shape'] = pixels.shape[:2]
        return results

    def _converted(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.astype(np.float32) if self.to_float32 else pixels


@TRANSFORMS.register_module()
class ScaleBands:
    """Scales each band from `low` and `high` to 0 and 255; without them, by its bit depth."""

    def __init__(self, low: Sequence[float] = (), high: Sequence[float] = ()) -> None:
        if len(low) != len(high) or any(a >= b for a, b in zip(low, high)):
            raise UsageError(f'ScaleBands needs a low below a high for each band: {low}, {high}')
        self.scaling = Scaling(list(low), list(high)) if low else scale_by_bit_depth
        self.bands = len(low)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        with_alpha = results.pop('img_with_alpha', None)
        if with_alpha is not None and with_alpha.shape[2] == self.bands:
            results['img'] = with_alpha
        results['img'] = self.scaling(results['img'], results.get('img_path') or 'the array')
        return results
