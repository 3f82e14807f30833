"""A whole block, or a merge, from its modules' weights. Only for modules that are plain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .choice import compute_dtype, kernels
from .dense import Linear, Norm, Run, dense
from .map_attention import map_attention
from .plain import descendants
from .portable import attend_chunk, chunked
from .portable.chunked import Chunk
from .portable.dropping import on_kept_images


def fusable_parts(block: Any) -> tuple[type, ...] | None:
    """The kinds of a new block's parts; None if its norm or activation is not the usual one."""
    usual = type(block.norm1) is nn.LayerNorm and type(block.ffn.layers[0][1]) is nn.GELU
    return tuple(map(type, descendants(block))) if usual else None


def checkpointed_block(block: Any, x: Tensor, path: str) -> Tensor:
    """`fused_block`, saving only `x`: each backward pass replays it."""
    runs: Iterator[Run] = chain(['first'], repeat('replay'))
    return checkpoint(lambda x: fused_block(block, x, path, next(runs)), x, use_reentrant=False)


def fused_block(block: Any, x: Tensor, path: str, run: Run = 'only') -> Tensor:
    """`SwinBlock.forward` on a (B, H, W, C) map."""
    msa, (expand, contract, _) = block.attn.w_msa, block.ffn.layers
    dtype = compute_dtype(x)
    step = partial(dense, kernels(path), dtype)
    qkv, proj = Linear(msa.qkv.weight, msa.qkv_bias()), _linear(msa.proj)
    mlp = _linear(expand[0]), _linear(contract)
    attention = block.attn.operands(qkv.bias)

    # DropPath draws in its branch's dtype. CUDA's autocast makes a norm's output fp32.
    branch_dtype = block.norm1.weight.dtype if block.post_norm and x.is_cuda else dtype
    drops = [block.drop_path.draw(len(x), branch_dtype, x.device) for _ in range(2)]
    x, size = x.contiguous(), x.shape[:3]

    def attend(qkv: Tensor, chunk: Chunk | None) -> Tensor:
        if chunk is None:
            return map_attention(qkv.view(*size, -1), attention, path).flatten(0, 2)
        return attend_chunk(qkv, chunk, bias, attention)

    # Both branches take (tokens, C): a chunk's, or without one the whole map's.
    def add_attention(x: Tensor, factors: Tensor | None, chunk: Chunk | None = None) -> Tensor:
        if block.post_norm:
            return _add(x, block.norm1(step(attend(step(x, qkv), chunk), proj)), factors)
        attended = attend(step(x, qkv, norm=_norm(block.norm1)), chunk)
        return step(attended, proj, skip=x, factors=factors)

    def add_mlp(x: Tensor, factors: Tensor | None, chunk: Chunk | None = None) -> Tensor:
        if block.post_norm:
            return _add(x, block.norm2(step(x, *mlp)), factors)
        return step(x, *mlp, norm=_norm(block.norm2), skip=x, factors=factors, run=run)

    if path == 'triton':
        return add_mlp(add_attention(x.flatten(0, 2), drops[0]), drops[1]).view(x.shape)

    chunks, bias = chunked.plan(x, x.shape[3], attention), chunked.dense_bias(attention)
    results = []
    for chunk, tokens in zip(chunks, chunked.split(x, chunks)):
        tokens = on_kept_images(add_attention, (block.norm1, block.attn), tokens, drops[0], chunk)
        results.append(on_kept_images(add_mlp, (block.norm2, block.ffn), tokens, drops[1], chunk))
    return chunked.join(results, chunks, size)


def fused_merge(groups: Tensor, norm: Any, reduction: nn.Linear, path: str) -> Tensor:
    """Norm and reduction of (B, H, W, C, 2, 2) groups.

    The weights expect the four tokens interleaved, which is slow to copy. So the tokens are laid
    side by side, and the much smaller weights are reordered to match.
    """

    def side_by_side(weight: Tensor) -> Tensor:
        return weight.unflatten(-1, (-1, 4)).transpose(-1, -2).flatten(-2)

    x = groups.permute(0, 1, 2, 4, 5, 3).contiguous().view(-1, 4 * groups.shape[3])
    if norm is not None:
        norm = Norm(side_by_side(norm.weight), side_by_side(norm.bias), norm.eps)
    layer = Linear(side_by_side(reduction.weight), reduction.bias)
    return dense(kernels(path), compute_dtype(x), x, layer, norm=norm).view(*groups.shape[:3], -1)


def _linear(module: nn.Linear) -> Linear:
    return Linear(module.weight, module.bias)


def _norm(module: nn.LayerNorm) -> Norm:
    return Norm(module.weight, module.bias, module.eps)


def _add(x: Tensor, y: Tensor, factors: Tensor | None) -> Tensor:
    if factors is not None:
        y = (y.view(len(factors), -1) * factors[:, None]).to(y.dtype).view(x.shape)
    return x + y
