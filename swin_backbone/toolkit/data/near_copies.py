"""Finding near-copies, such as the frames of one video, in time linear in the number of images.

A perceptual hash and the order of the names propose pairs. The hash alone would join pictures that
only share a layout, such as any two retinas, so a pair counts if its fine detail matches too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import cv2
import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from ...errors import require
from .copies import photo_of
from .images import read_image
from .labels import IGNORE_INDEX, Data, LabelledImage
from .masks import label_map
from .parallel import in_parallel
from .scanning import Loader

# A run's split is made again from these numbers, so another value needs a new mark in `holdout.py`.
_SIDE = 64  # of the grey thumbnails, which are never stored
_HASH_SIDE = 16
_MOST_DIFFERING_BITS = 80  # of 256. Unrelated pictures differ in about 128
_ORDERS, _NEIGHBOURS = 64, 3  # hashes are sorted in so many ways, and compared with the next few
_MOST_MISMATCHES = 8  # after which an image is compared no further
_MOST_SHIFT = 8  # in a thumbnail's pixels
_MOST_CONTRAST = 2  # of the detail, so that a few strong edges do not outweigh all else
_LEAST_CORRELATION = 0.6  # frames reach 0.8 and more; other smears, nuclei or retinas 0.2 to 0.5
_OVERLAP_OF_NEIGHBOURS, _OVERLAP_OF_OTHERS = 0.5, 0.9  # of labels. Others overlap by chance too
_MOST_SEARCHES = 6
_BIT_COUNTS = np.array([bin(byte).count('1') for byte in range(256)], np.uint8)


class NearCopies:
    """Compares the images of one data set, each of which it decodes once."""

    def __init__(self, data: Data, own_loader: Loader | None) -> None:
        self._data, self._own_loader = data, own_loader
        self._thumbnails: dict[LabelledImage, np.ndarray] = {}
        self._hashes: dict[LabelledImage, np.ndarray] = {}
        self._label_grids: dict[LabelledImage, np.ndarray] = {}

    def scenes(self, images: Sequence[LabelledImage], by_labels: bool) -> list[Hashable]:
        """Return for each image a value that it shares with its copies, near-copies and theirs.

        Args:
            by_labels: Whether the labels must overlap too. That parts what a fixed camera saw.
        """
        photos = {image: photo_of(image) for image in images}
        joined = DisjointSet(photos.values())
        ordered = self._decoded_in_order(images)
        for a, b in zip(ordered, ordered[1:]):
            if self._match(a, b, by_labels, _OVERLAP_OF_NEIGHBOURS):
                joined.merge(photos[a], photos[b])

        mismatches: Counter[LabelledImage] = Counter()
        for a, b in self._pairs_by_hash(ordered):
            if max(mismatches[a], mismatches[b]) >= _MOST_MISMATCHES:
                continue
            if joined.connected(photos[a], photos[b]):
                continue
            if self._match(a, b, by_labels, _OVERLAP_OF_OTHERS):
                joined.merge(photos[a], photos[b])
            else:
                mismatches.update((a, b))
        return [joined[photos[image]] for image in images]

    def near(
        self, held_out: Sequence[LabelledImage], others: Sequence[LabelledImage], by_labels: bool
    ) -> set[LabelledImage]:
        """Return those of `others` that are copies or near-copies of a `held_out` image."""
        held, photos = set(held_out), {photo_of(image) for image in held_out}
        found = {image for image in others if photo_of(image) in photos}
        ordered = self._decoded_in_order([*held_out, *others])
        for direction in (ordered, ordered[::-1]):  # from each held-out frame, while they match
            start = None
            for image in direction:
                if image in held:
                    start = image
                elif start and self._match(start, image, by_labels, _OVERLAP_OF_NEIGHBOURS):
                    found.add(image)
                else:
                    start = None

        mismatches: Counter[LabelledImage] = Counter()
        for _ in range(_MOST_SEARCHES):  # the hashes of many near-copies hide each other
            before = len(found)
            for pair in self._pairs_by_hash([image for image in ordered if image not in found]):
                a, b = pair if pair[0] in held else pair[::-1]
                is_open = b not in held and b not in found and mismatches[b] < _MOST_MISMATCHES
                if a in held and is_open:
                    if self._match(a, b, by_labels, _OVERLAP_OF_OTHERS):
                        found.add(b)
                    else:
                        mismatches[b] += 1
            if len(found) == before:
                break
        return found

    def _decoded_in_order(self, images: Sequence[LabelledImage]) -> list[LabelledImage]:
        new = [image for image in images if image not in self._hashes]
        in_parallel(self._decode, new, 'Finding near-copies', 1 if self._own_loader else None)
        return sorted(images, key=in_name_order)

    def _pairs_by_hash(
        self, images: Sequence[LabelledImage]
    ) -> Iterator[tuple[LabelledImage, LabelledImage]]:
        pairs = _close_pairs(np.array([self._hashes[image] for image in images]))
        return ((images[a], images[b]) for a, b in zip(*pairs.T.tolist()))

    def _decode(self, image: LabelledImage) -> None:
        pixels = self._own_loader(image) if self._own_loader else read_image(image.path)
        thumbnail = _thumbnail(np.atleast_3d(pixels))
        phash = require('imagehash', 'Holding out a val split').phash
        self._thumbnails[image] = thumbnail
        self._hashes[image] = phash(Image.fromarray(thumbnail), _HASH_SIDE).hash.ravel()

    def _match(
        self, a: LabelledImage, b: LabelledImage, by_labels: bool, least_overlap: float
    ) -> bool:
        if by_labels:
            first, second = self._label_grid(a), self._label_grid(b)
            labelled = (first > 0) | (second > 0)
            if (first == second)[labelled].sum() <= least_overlap * labelled.sum():
                return False
        whole, middle = _detail(self._thumbnails[a]), _detail(self._thumbnails[b])
        middle = middle[_MOST_SHIFT:-_MOST_SHIFT, _MOST_SHIFT:-_MOST_SHIFT]
        if not np.ptp(middle):  # OpenCV would say that it matches anything
            return False
        return cv2.matchTemplate(whole, middle, cv2.TM_CCOEFF_NORMED).max() >= _LEAST_CORRELATION

    def _label_grid(self, image: LabelledImage) -> np.ndarray:
        """Return the classes at a thumbnail's size. Objects fill their boxes."""
        if image in self._label_grids:
            return self._label_grids[image]
        grid = np.zeros((_SIDE, _SIDE), np.uint8)
        if image.mask:
            labels = label_map(self._data, image)
            grid[:] = cv2.resize(labels, grid.shape, interpolation=cv2.INTER_NEAREST)
        for instance in image.single_instances:
            x, y, w, h = np.divide(instance.box or 0, image.size * 2) * _SIDE
            number = 1 + self._data.classes.index(instance.name) % IGNORE_INDEX
            grid[max(int(y), 0) : int(y + h) + 1, max(int(x), 0) : int(x + w) + 1] = number
        self._label_grids[image] = grid
        return grid


def in_name_order(image: LabelledImage) -> list[str]:
    """Return a key that sorts `frame9` before `frame10`."""
    return [piece.zfill(20) for piece in re.split(r'(\d+)', image.path.as_posix())]


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return the mean of the bands, small, and stretched to the range of 8 bits."""
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    small = [
        cv2.resize(pixels[..., band : band + 4], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        for band in range(0, pixels.shape[2], 4)  # OpenCV averages no more at a time
    ]
    grey = np.dstack(small).mean(2)
    return ((grey - grey.min()) * 255 / (np.ptp(grey) or 1)).round().astype(np.uint8)


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    """Return a difference of Gaussians: the edges and textures, without the layout or the noise."""
    pixels = thumbnail.astype(np.float32)
    detail = cv2.GaussianBlur(pixels, (0, 0), 0.7) - cv2.GaussianBlur(pixels, (0, 0), 1.6)
    return detail.clip(-_MOST_CONTRAST, _MOST_CONTRAST).round(2)


def _close_pairs(hashes: np.ndarray) -> np.ndarray:
    """Return (P, 2) indices of close rows of bits, the closest first.

    Close hashes become neighbours when they are sorted by bits in which they agree.
    """
    count, packed = len(hashes), np.packbits(hashes, axis=1)
    random = np.random.RandomState(0)  # whose numbers NumPy never changes
    found = []
    for _ in range(_ORDERS):
        keys = np.packbits(hashes[:, random.permutation(hashes.shape[1])[:64]], axis=1)
        order = np.lexsort(keys.T)
        for step in range(1, _NEIGHBOURS + 1):
            a, b = order[:-step], order[step:]
            distance = _BIT_COUNTS[packed[a] ^ packed[b]].sum(1, np.int64)
            numbered = (distance * count + np.minimum(a, b)) * count + np.maximum(a, b)
            found.append(numbered[distance <= _MOST_DIFFERING_BITS])
    numbered = np.unique(np.concatenate(found))
    return np.stack([numbered // count % count, numbered % count], 1)
