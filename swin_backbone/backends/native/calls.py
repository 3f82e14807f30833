"""The structs of `csrc/call.h`. A test has the compiler compare the two, field by field."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

if sys.platform == 'win32':
    _TEAM = ['_vcomp_set_num_threads', '_vcomp_fork', '_vcomp_barrier']
else:
    _TEAM = ['GOMP_parallel', 'GOMP_barrier']
RUNTIME = (*_TEAM, 'omp_get_thread_num', 'omp_get_num_threads')  # `Runtime`
ATTENTION, BRANCH, PATCHES, OUTPUT_NORM = range(4)  # `Kind`
BEFORE_LAYERS, AFTER_LAYERS, AFTER_RESIDUAL = range(3)  # `NormPlace`
WEIGHTS = """norm_weight norm_bias first_weight first_bias second_weight second_bias
    table temperature padding""".split()


def _struct(name: str, *groups: tuple[Any, str]) -> Any:
    """A struct that begins as `Pass` does. Each group is a type and the names that have it."""
    groups = (
        (ctypes.c_void_p * len(RUNTIME), 'runtime'),
        (ctypes.c_int64, 'threads is_backward is_bf16'),
        *groups,
    )
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    # Without slots, ctypes would take a misspelt field for a new attribute.
    return type(name, (ctypes.Structure,), dict(__slots__=(), _fields_=fields))


Call = _struct(
    'Call',
    (ctypes.c_int64, 'kind'),
    (ctypes.c_void_p, 'x out grad_x hidden unnormed factors'),
    (ctypes.c_void_p, ' '.join(prefix + name for prefix in ('', 'grad_') for name in WEIGHTS)),
    (ctypes.c_int64, 'x_is_bf16 out_is_bf16 batch slices height width channels inner heads'),
    (ctypes.c_int64, 'size_z size_y size_x table_z table_y table_x shift_z shift_y shift_x'),
    (ctypes.c_int64, 'shifts_first is_cut norm_place is_relu channels_last'),
    (ctypes.c_int64, 'stride_batch stride_y stride_x stride_channel'),
    (ctypes.c_double, 'eps scale masked'),
)
RoiAlignCall = _struct(
    'RoiAlignCall',
    (ctypes.c_void_p, 'map boxes out'),
    (ctypes.c_int64, 'batch channels height width box_count bins_y bins_x samples'),
)
DeformableAttentionCall = _struct(
    'DeformableAttentionCall',
    (ctypes.c_void_p, 'value locations weights anchors sizes starts'),
    (ctypes.c_void_p, 'out grad_value grad_locations grad_weights'),
    (ctypes.c_int64, 'batch pixels heads width queries levels points anchor_width takes_logits'),
)
DeformableConvCall = _struct(
    'DeformableConvCall',
    (ctypes.c_void_p, 'x offsets mask weight bias out'),
    (ctypes.c_void_p, 'grad_x grad_offsets grad_mask grad_weight grad_bias'),
    (ctypes.c_int64, 'batch channels height width outputs out_height out_width'),
    (ctypes.c_int64, 'groups offset_groups kernel_y kernel_x stride_y stride_x'),
    (ctypes.c_int64, 'padding_y padding_x dilation_y dilation_x'),
)
PeakCall = _struct('PeakCall', (ctypes.c_int64, 'multiply_adds'))

# The library's function for each kind of call.
FUNCTIONS = {
    Call: 'swin_step',
    RoiAlignCall: 'swin_roi_align',
    DeformableAttentionCall: 'swin_deformable_attention',
    DeformableConvCall: 'swin_deformable_conv',
    PeakCall: 'swin_peak',
}
SIZE = sum(map(ctypes.sizeof, FUNCTIONS))
