"""Drop-path as a saving: on a CPU, a branch runs only on the images that keep it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from .chunked import Chunk


def on_kept_images(
    branch: Callable[[Tensor, Tensor | None, Chunk], Tensor],
    modules: Sequence[nn.Module],
    x: Tensor,
    drop: Tensor | None,
    chunk: Chunk,
) -> Tensor:
    """`branch(x, factors, chunk)` adds the work of `modules` to a chunk's (tokens, C)."""
    factors = None if drop is None else drop[chunk.images]
    if factors is None or not factors.is_cpu or factors.all():  # asking would stall a GPU
        return branch(x, factors, chunk)
    if not factors.any():
        # Without a gradient, DDP would wait for a weight and AdamW would pass it over. So each adds
        # an empty sum, which is squared to have a second derivative too.
        return x + sum(p[:0].square().sum() for module in modules for p in module.parameters())
    rows = factors.nonzero()[:, 0]
    kept = branch(x.index_select(0, rows), factors[rows], _only(chunk, factors != 0))
    return x.index_put((rows,), kept)  # index_copy would save `kept` for backward


def _only(chunk: Chunk, kept: Tensor) -> Chunk:
    """The chunk's `kept` tokens, which make up whole windows."""
    real = kept.new_ones(len(kept) + (0 if chunk.gaps is None else len(chunk.gaps)))
    if chunk.gaps is not None:
        real[chunk.gaps] = False
    windows = real.masked_scatter(real, kept).view(chunk.windows, -1).any(1)
    real = real.view(chunk.windows, -1)[windows].flatten()
    return Chunk(
        windows=int(windows.sum()),
        tokens=chunk.tokens[kept],
        images=chunk.images[kept],
        slots=None if chunk.gaps is None else real.nonzero()[:, 0],
        gaps=None if chunk.gaps is None else (~real).nonzero()[:, 0],
        regions=None if chunk.regions is None else chunk.regions[windows],
    )
