"""Each kind of step as a call of the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..geometry import ceil_div, grid, volume
from ..interface import Saved
from ..steps import Attention, Branch, FeedForward, OutputNorm, Patches, tensors_of
from . import calls
from .step_arguments import StepArguments

# Up to these widths, repeating the first product costs about what saving its result would.
_NARROW_ATTENTION, _NARROW_MLP = 128, 256


class AttentionKernel:
    def forward(
        self, qkv: Tensor, step: Attention, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        call, shape, _ = self._call(qkv, step, dtype, False)
        out = call.new('out', shape, dtype)
        call.run(qkv.numel() * 64)
        return out, ()

    def backward(
        self,
        grad: Tensor,
        qkv: Tensor,
        step: Attention,
        dtype: torch.dtype,
        saved: Saved,
        to_input: bool,
    ) -> tuple[Tensor, Attention]:
        call, shape, grads = self._call(qkv, step, dtype, True)
        call.given('out', grad, shape)
        grad_qkv = call.new_grad_x()
        call.run(qkv.numel() * 64)
        return grad_qkv, grads

    def _call(self, qkv: Tensor, step: Attention, dtype: torch.dtype, is_backward: bool) -> Any:
        windows, channels, batch = step.windows, qkv.shape[-1] // 3, len(qkv)
        tokens: tuple[int, ...] = (batch, *windows.extent)
        if step.is_cut:
            batch //= volume(grid(windows))
            tokens = (batch * volume(grid(windows)), volume(windows.size))
        call = StepArguments(
            calls.ATTENTION, (batch, *windows.extent, channels), dtype, is_backward
        )
        call.given('x', qkv, (*tokens, 3 * channels))
        # Within torch.compile's operator no tensor requires a gradient, yet all get one.
        return call, (*tokens, channels), call.attention(step, is_needed=True)


class BranchKernel:
    def forward(
        self, x: Tensor, step: Branch, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        call, tokens, _ = self._call(x, step, dtype, False)
        out = call.new('out', x.shape, torch.promote_types(x.dtype, dtype))
        inner, width = step.first.weight.shape
        hidden = unnormed = None
        if step.attention is None:  # a frozen MLP's backward pass has time to spare
            is_kept = width > _NARROW_MLP and step.second.weight.requires_grad
        else:
            is_kept = width > _NARROW_ATTENTION
        if saves and is_kept:
            hidden = call.new('hidden', (tokens, inner), dtype)
        if saves and step.norm.is_after:
            unnormed = call.new('unnormed', (tokens, width), dtype)
        call.run(x.numel() * inner)
        return out, (hidden, unnormed)

    def in_turn(self, x: Tensor, steps: Sequence[Branch], dtype: torch.dtype) -> Tensor:
        """All but the first step work in place: a token is read before it is written.

        The calls are prepared together. Python takes six times as long between two kernels, which
        leave nothing of it in the caches.
        """
        out, prepared = None, []
        for step in steps:
            call = self._call(x if out is None else out, step, dtype, False)[0]
            if out is None:
                out = call.new('out', x.shape, torch.promote_types(x.dtype, dtype))
            else:
                call.given('out', out, x.shape)
            prepared.append(call)
            # A call holds a copy of weights that are not in fp32, so those do not pile up.
            if step is steps[-1] or step.first.weight.dtype is not torch.float32:
                while prepared:
                    call = prepared.pop(0)
                    call.run(x.numel() * call.numbers['inner'])
        assert out is not None
        return out

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        step: Branch,
        dtype: torch.dtype,
        saved: Saved,
        to_input: bool,
    ) -> tuple[Tensor, Branch]:
        if not saved:
            saved = self.forward(x, step, dtype, True)[1] if step.norm.is_after else (None, None)
        call, tokens, grads = self._call(x, step, dtype, True)
        if not tokens:  # without a gradient, DDP would wait for a weight and AdamW pass it over
            for tensor in filter(torch.is_tensor, tensors_of(grads, [], step)):
                tensor.zero_()
            return grad, grads
        (hidden, unnormed), (inner, width) = saved, step.first.weight.shape
        if hidden is not None:
            call.given('hidden', hidden, (tokens, inner), [dtype])
        if step.norm.is_after:
            assert unnormed is not None
            call.given('unnormed', unnormed, (tokens, width), [dtype])
        call.given('out', grad, x.shape)
        grad_x = call.new_grad_x()
        call.run(x.numel() * inner)
        return grad_x, grads

    def _call(self, x: Tensor, step: Branch, dtype: torch.dtype, is_backward: bool) -> Any:
        """The call, the tokens that drop-path keeps, and the step's gradients."""
        call = StepArguments(calls.BRANCH, x.shape, dtype, is_backward)
        call.given('x', x, x.shape)
        images, width, attention = len(x), x.shape[-1], step.attention
        inner = call.numbers['inner'] = len(step.first.weight) if attention is None else 3 * width
        if step.drop is not None:
            factors = step.drop.kept.float() * step.drop.scale
            call.given('factors', factors, (images,), [torch.float32])
            images -= factors.tolist().count(0)
        grads = Branch(
            call.norm(step.norm, width),
            call.linear('first', step.first, width, inner),
            call.linear('second', step.second, inner if attention is None else width, width),
            None if attention is None else call.attention(attention),
            None,
        )
        return call, images * volume(call.extent), grads


class FeedForwardKernel:
    """A branch with ReLU. It saves no hidden layer, which is eight times the size of its input."""

    def forward(
        self, x: Tensor, step: FeedForward, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        call, _ = self._call(x, step, dtype, False)
        out, unnormed = call.new('out', x.shape, torch.promote_types(x.dtype, dtype)), None
        if saves and step.norm is not None:
            unnormed = call.new('unnormed', x.shape, dtype)
        call.run(x.numel() * len(step.first.weight))
        return out, (unnormed,)

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        step: FeedForward,
        dtype: torch.dtype,
        saved: Any,
        to_input: bool,
    ) -> tuple[Tensor, FeedForward]:
        call, grads = self._call(x, step, dtype, True)
        if step.norm is not None:
            call.given('unnormed', saved[0], x.shape, [dtype])
        call.given('out', grad, x.shape)
        grad_x = call.new_grad_x()
        call.run(x.numel() * len(step.first.weight))
        return grad_x, grads

    def _call(self, x: Tensor, step: FeedForward, dtype: torch.dtype, is_backward: bool) -> Any:
        width, inner = x.shape[-1], len(step.first.weight)
        call = StepArguments(calls.BRANCH, (1, 1, x.numel() // width, width), dtype, is_backward)
        call.given('x', x, x.shape)
        call.numbers.update(inner=inner, is_relu=True)
        norm = None
        if step.norm is not None:
            norm = call.norm(step.norm, width)
            call.numbers['norm_place'] = calls.AFTER_RESIDUAL
        first = call.linear('first', step.first, width, inner)
        return call, FeedForward(first, call.linear('second', step.second, inner, width), norm)


class PatchKernel:
    def forward(
        self, x: Tensor, step: Patches, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        call, shape, _ = self._call(x, step, dtype, False)
        out = call.new('out', shape, dtype)
        call.run(x.numel() * shape[3])
        return out, ()

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        step: Patches,
        dtype: torch.dtype,
        saved: Saved,
        to_input: bool,
    ) -> tuple[Tensor | None, Patches]:
        call, shape, grads = self._call(x, step, dtype, True)
        call.given('out', grad, shape)
        grad_x = call.new_grad_x() if to_input else None
        call.run(x.numel() * shape[3])
        return grad_x, grads

    def _call(self, x: Tensor, step: Patches, dtype: torch.dtype, is_backward: bool) -> Any:
        call, (down, across) = StepArguments(calls.PATCHES, x.shape, dtype, is_backward), step.size
        call.strided_input(x)
        if min(step.size) < 1:
            raise ValueError(f'a patch of {step.size} is empty')
        inputs, outputs = down * across * x.shape[3], len(step.linear.weight)
        call.numbers.update(
            inner=outputs, size_y=down, size_x=across, channels_last=step.channels_last
        )
        norm = step.norm and call.norm(step.norm, outputs if step.norm.is_after else inputs)
        grads = Patches(norm, call.linear('first', step.linear, inputs, outputs), *step[2:])
        shape = (len(x), ceil_div(x.shape[1], down), ceil_div(x.shape[2], across), outputs)
        return call, shape, grads


class OutputNormKernel:
    def forward(
        self, x: Tensor, step: OutputNorm, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        call, shape, _ = self._call(x, step, False)
        out = call.new('out', shape, x.dtype)
        call.run(x.numel() * 32)
        return out, ()

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        step: OutputNorm,
        dtype: torch.dtype,
        saved: Saved,
        to_input: bool,
    ) -> tuple[Tensor, OutputNorm]:
        call, shape, grads = self._call(x, step, True)
        call.given('out', grad, shape)
        grad_x = call.new_grad_x()
        call.run(x.numel() * 32)
        return grad_x, grads

    def _call(self, x: Tensor, step: OutputNorm, is_backward: bool) -> Any:
        call = StepArguments(calls.OUTPUT_NORM, x.shape, x.dtype, is_backward)
        call.given('x', x, x.shape)
        batch, height, width, channels = x.shape
        return call, (batch, channels, height, width), OutputNorm(call.norm(step.norm, channels))
