"""The kernel for half a block: on a CPU a chunk at a time, and elsewhere by `whole_branch`.

Autograd would keep the result of every layer. This recomputes the norm, GELU and attention's
probabilities, and in narrow stages the MLP's hidden layer too.
"""

from __future__ import annotations

from itertools import islice, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..interface import NARROW, Saved
from ..steps import Branch, DropPath, tensors_of, with_tensors
from . import whole_branch
from .chunk_attention import ChunkAttention
from .chunks import Chunk, plan, suits_cache
from .layers import LinearLayer, NormLayer


def forward(x: Tensor, step: Branch, dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
    if not suits_cache(x):
        return whole_branch.forward(x, step, dtype, saves)
    out_dtype = torch.promote_types(x.dtype, dtype)
    images, step = _kept_images(step)
    if images is None:
        return _Pass(step, dtype).forward(x.contiguous(), out_dtype, saves)
    out = x.to(out_dtype, copy=True)
    if not len(images):
        return out, ()
    out[images], saved = _Pass(step, dtype).forward(x[images].contiguous(), out_dtype, saves)
    return out, saved


def backward(
    grad: Tensor, x: Tensor, step: Branch, dtype: torch.dtype, saved: Saved, to_input: bool
) -> tuple[Tensor, Branch]:
    if not suits_cache(x):
        return whole_branch.backward(grad, x, step, dtype, saved, to_input)
    images, step = _kept_images(step)
    if images is None:
        return _Pass(step, dtype, *saved[:2]).backward(grad.contiguous(), x.contiguous(), saved[2:])
    if not len(images):  # without a gradient, DDP would wait for a weight and AdamW pass it over
        zeros = map(torch.zeros_like, tensors_of(step, []))
        return grad, with_tensors(step, zeros)._replace(drop=None)
    grad_x = grad.to(x.dtype, copy=True)
    inputs = grad[images].contiguous(), x[images].contiguous()
    grad_x[images], grads = _Pass(step, dtype, *saved[:2]).backward(*inputs, saved[2:])
    return grad_x, grads


def _kept_images(step: Branch) -> tuple[Tensor | None, Branch]:
    """The images that drop-path keeps, and the step for those alone; None to run on them all."""
    if step.drop is None or step.drop.kept.all():
        return None, step
    images = step.drop.kept.nonzero()[:, 0]
    return images, step._replace(drop=DropPath(step.drop.kept[images], step.drop.scale))


class _Pass:
    """One pass over a map. A chunk saves up to three: what `first`, attention and `second` made."""

    def __init__(self, step: Branch, dtype: torch.dtype, *casts: Tensor | None) -> None:
        self.step, self.dtype, self.is_after = step, dtype, step.norm.is_after
        self.first = LinearLayer(step.first, dtype, *casts[:1])
        self.second = LinearLayer(step.second, dtype, *casts[1:])
        self.norm = NormLayer(step.norm)
        self.attention = step.attention and ChunkAttention(
            step.attention._replace(padding=step.first.bias), dtype
        )

    def forward(self, x: Tensor, out_dtype: torch.dtype, saves: bool) -> tuple[Tensor, Saved]:
        out = torch.empty_like(x, dtype=out_dtype)
        saved = [self.first.own_copy(), self.second.own_copy()]
        is_trained = self.step.second.weight.requires_grad
        keeps_hidden = saves and bool(self.attention or (is_trained and x.shape[-1] > NARROW))
        for chunk in plan(x, x.shape[-1], self.step.attention):
            rows, hidden = chunk.take(x), None
            if self.attention or keeps_hidden:
                hidden = self.first(self._normed(rows))
                middle = self._middle(hidden, chunk)
            else:
                middle = self.first(self._normed(rows), gelu=True)
            y = self.second(middle)
            if saves:
                keeps_middle = self.attention and is_trained
                saved += [hidden, middle if keeps_middle else None, y if self.is_after else None]
            if self.is_after:
                y = self.norm(y, self.dtype)
            place = chunk.place(out)
            total = self._add(rows, y, self._kept(x, chunk), place)
            if place is None:
                chunk.put(out, total)
        return out, saved

    def backward(self, grad: Tensor, x: Tensor, saved: Saved) -> tuple[Tensor, Branch]:
        grad_x, records = torch.empty_like(x), iter(saved or repeat(None))
        for chunk in plan(x, x.shape[-1], self.step.attention):
            hidden, middle, y = islice(records, 3)
            grad_rows, normed = chunk.take(grad), self._normed(chunk.take(x))
            hidden = self.first(normed) if hidden is None else hidden
            is_needed = self.step.second.weight.requires_grad or (self.is_after and y is None)
            if middle is None and is_needed:
                middle = self._middle(hidden, chunk)

            grad_y = self._scale(grad_rows, self._kept(x, chunk))
            if self.is_after:
                self.norm(self.second(middle) if y is None else y, self.step.norm.weight.dtype)  # type: ignore[arg-type]
                grad_y = self.norm.backward(grad_y)
            grad_y = grad_y.to(self.dtype)
            self.second.add_grads(grad_y, middle)
            del middle
            grad_y = self.second.input_grad(grad_y)
            if self.attention:
                grad_y = self.attention.backward(grad_y, hidden, chunk)
            else:
                torch.ops.aten.gelu_backward.grad_input(grad_y, hidden, grad_input=grad_y)
            del hidden
            self.first.add_grads(grad_y, normed)
            grad_y = self.first.input_grad(grad_y)
            if not self.is_after:
                grad_y = self.norm.backward(grad_y)
            place = chunk.place(grad_x)
            total = torch.add(grad_y, grad_rows, out=place)
            if place is None:
                chunk.put(grad_x, total)
        return grad_x, self._gradients()

    def _normed(self, rows: Tensor) -> Tensor:
        return rows.to(self.dtype) if self.is_after else self.norm(rows, self.dtype)

    def _middle(self, hidden: Tensor, chunk: Chunk) -> Tensor:
        return self.attention.forward(hidden, chunk) if self.attention else F.gelu(hidden)

    def _kept(self, x: Tensor, chunk: Chunk) -> Tensor | None:
        """(runs, 1, 1): drop-path's choice for each equal run of the chunk's tokens."""
        if self.step.drop is None:
            return None
        kept, tokens, area = self.step.drop.kept, chunk.tokens, x.shape[1:-1].numel()
        if len(x) > 1:
            if isinstance(tokens, slice):
                tokens = torch.arange(*tokens.indices(len(x) * area), device=x.device)
            kept = kept[tokens // area]
        return kept.view(-1, 1, 1)

    def _add(self, skip: Tensor, y: Tensor, kept: Tensor | None, out: Tensor | None) -> Tensor:
        if kept is None or self.step.drop is None:
            return torch.add(skip, y, out=out)
        if not skip.dtype == y.dtype == kept.dtype:  # torch 2.1 cannot mix them here
            return torch.add(skip, self._scale(y, kept), out=out)
        runs: Any = (len(kept), -1, y.shape[1])
        out = None if out is None else out.view(runs)
        scale = self.step.drop.scale
        return torch.addcmul(skip.view(runs), y.view(runs), kept, value=scale, out=out).view(
            y.shape
        )

    def _scale(self, x: Tensor, kept: Tensor | None) -> Tensor:
        if kept is None or self.step.drop is None:
            return x
        factors = kept.to(torch.promote_types(x.dtype, torch.float32)) * self.step.drop.scale
        out = torch.empty_like(x, dtype=x.dtype if self.is_after else self.dtype)
        runs = (len(kept), -1, x.shape[1])
        torch.mul(x.view(runs), factors, out=out.view(runs))
        return out

    def _gradients(self) -> Branch:
        first, attention = self.first.gradients(), None
        if self.attention:
            attention = self.attention.gradients()
            if first.bias is not None and attention.padding is not None:
                first.bias.add_(attention.padding)
        return Branch(self.norm.gradients(), first, self.second.gradients(), attention, None)
