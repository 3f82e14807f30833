"""Makes Triton's interpreter round as a GPU does.

By itself it keeps bf16 as 16-bit integers and multiplies those, truncates where a GPU rounds to the
nearest even number, and multiplies in fp32 where tensor cores keep only TF32's ten bits.
"""

import numpy as np
import torch


def _floats(handle):
    """A handle's values as NumPy's own numbers."""
    if handle.dtype.scalar.is_bf16():
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    return handle.data


def _bf16_bits(values):
    rounded = torch.from_numpy(np.array(values, np.float32)).bfloat16()
    return rounded.view(torch.int16).numpy().view(np.uint16)


def _in_tf32(values):
    return (np.ascontiguousarray(values).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def round_as_a_gpu():
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle

    def cast(self, source, kind, rounding=None):
        if kind.scalar.is_bf16():
            return handle(_bf16_bits(_floats(source)), kind.scalar)
        return handle(_floats(source).astype(interpreter._get_np_dtype(kind)), kind.scalar)

    def dot(self, a, b, total, precision, _):
        operands = [_floats(x).astype(np.float32) for x in (a, b)]
        if a.dtype.scalar.is_fp32() and 'TF32' in str(precision):
            operands = map(_in_tf32, operands)
        return handle(np.matmul(*operands) + total.data, total.dtype.scalar)

    builder.cast_impl = builder.create_fp_to_fp = cast
    builder.create_dot = dot
