"""The sigmoid focal loss or its gradient, in one pass over the logits."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=['rows', 'classes', 'grad_step'])
def focal_loss(
    logits, target, weight, grad, out, gamma, alpha, rows, classes, grad_step,
    WEIGHTED: tl.constexpr, BACKWARD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`grad_step` is 0 where one number is the gradient of every loss, and otherwise 1."""
    first = tl.program_id(0).to(tl.int64) * BLOCK
    at = first + tl.arange(0, BLOCK)
    within = (first % classes).to(tl.int32) + tl.arange(0, BLOCK)  # 32 bits divide far sooner
    row = first // classes + within // classes
    label = tl.load(target + row, row < rows, other=0)
    is_target = label == within % classes
    x = tl.load(logits + at, row < rows, other=0.0).to(tl.float32)
    margin = tl.where(is_target, x, -x)
    tail = tl.exp(-tl.abs(margin))
    log_sum = tl.where(tail < 1e-3, tail - 0.5 * tail * tail, tl.log(1 + tail))
    log_right = tl.where(margin > 0, 0.0, margin) - log_sum
    log_wrong = tl.where(margin > 0, -margin, 0.0) - log_sum
    factor = tl.where(is_target, alpha, 1 - alpha) * tl.exp(gamma * log_wrong)
    if WEIGHTED:  # the background has none
        factor *= tl.load(weight + label, (label >= 0) & (label < classes), other=1.0)
    if BACKWARD:
        result = factor * (gamma * tl.exp(log_right) * log_right - tl.exp(log_wrong))
        result = tl.where(is_target, result, -result)
        result *= tl.load(grad + at * grad_step, row < rows, other=0.0).to(tl.float32)
    else:
        result = -factor * log_right
    tl.store(out + at, result.to(out.dtype.element_ty), row < rows)
