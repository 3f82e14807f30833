"""A whole block, or a merge, from its modules' weights. Only for modules that are plain."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from .choice import compute_dtype, kernels
from .dense import Linear, Norm, dense
from .map_attention import map_attention
from .plain import descendants
from .portable import attend_chunk, chunked


def fusable_parts(block: Any) -> tuple[type, ...] | None:
    """The kinds of a new block's parts; None if its norm or activation is not the usual one."""
    usual = type(block.norm1) is nn.LayerNorm and type(block.ffn.layers[0][1]) is nn.GELU
    return tuple(map(type, descendants(block))) if usual else None


def fused_block(block: Any, x: Tensor, path: str) -> Tensor:
    """`SwinBlock.forward` on a (B, H, W, C) map."""
    msa, (expand, contract, _) = block.attn.w_msa, block.ffn.layers
    dtype = compute_dtype(x)
    step = partial(dense, kernels(path), dtype)
    qkv, proj = Linear(msa.qkv.weight, msa.qkv_bias()), _linear(msa.proj)
    mlp = _linear(expand[0]), _linear(contract)
    attention = block.attn.operands(qkv.bias)

    def run(x: Tensor, attend: Callable[[Tensor], Tensor], drops: list[Tensor | None]) -> Tensor:
        """The block on (tokens, C), where the tokens make up whole windows."""
        if _all_dropped(drops[0]):
            x = _with_zero_gradients(x, block.norm1, block.attn)
        elif block.post_norm:
            x = _add(x, block.norm1(step(attend(step(x, qkv)), proj)), drops[0])
        else:
            attended = attend(step(x, qkv, norm=_norm(block.norm1)))
            x = step(attended, proj, skip=x, factors=drops[0])

        if _all_dropped(drops[1]):
            return _with_zero_gradients(x, block.norm2, block.ffn)
        if block.post_norm:
            return _add(x, block.norm2(step(x, *mlp)), drops[1])
        return step(x, *mlp, norm=_norm(block.norm2), skip=x, factors=drops[1])

    # DropPath draws in its branch's dtype. CUDA's autocast makes a norm's output fp32.
    branch_dtype = block.norm1.weight.dtype if block.post_norm and x.is_cuda else dtype
    drops = [block.drop_path.draw(len(x), branch_dtype, x.device) for _ in range(2)]
    x = x.contiguous()

    if path == 'triton':

        def attend(qkv: Tensor) -> Tensor:
            return map_attention(qkv.view(*x.shape[:3], -1), attention, path).flatten(0, 2)

        return run(x.flatten(0, 2), attend, drops).view(x.shape)

    chunks, bias = chunked.plan(x, x.shape[3], attention), chunked.dense_bias(attention)
    results = [
        run(
            tokens,
            partial(attend_chunk, chunk=chunk, bias=bias, attention=attention),
            [None if drop is None else drop[chunk.images] for drop in drops],
        )
        for chunk, tokens in zip(chunks, chunked.split(x, chunks))
    ]
    return chunked.join(results, chunks, x.shape[:3])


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


def _all_dropped(factors: Tensor | None) -> bool:
    return factors is not None and factors.is_cpu and not factors.any()  # asking would stall a GPU


def _with_zero_gradients(x: Tensor, *skipped: nn.Module) -> Tensor:
    """`x`, tied to the weights of a branch that was not run.

    Without a gradient, DDP would wait and AdamW would pass them over. Each adds an empty sum, which
    is squared so that it has a second derivative too.
    """
    return x + sum(p[:0].square().sum() for module in skipped for p in module.parameters())


def _linear(module: nn.Linear) -> Linear:
    return Linear(module.weight, module.bias)


def _norm(module: nn.LayerNorm) -> Norm:
    return Norm(module.weight, module.bias, module.eps)


def _add(x: Tensor, y: Tensor, factors: Tensor | None) -> Tensor:
    if factors is not None:
        y = (y.view(len(factors), -1) * factors[:, None]).to(y.dtype).view(x.shape)
    return x + y
