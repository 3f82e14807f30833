"""How a block is computed: the reference, the portable path and the Triton kernels."""

from .choice import BACKENDS, TUNED, choose, fuses
from .exported import attend_by_index
from .fused import checkpointed_block, fusable_parts, fused_block, fused_merge
from .map_attention import map_attention
from .operands import Attention, StageShape
from .plain import are_plain, is_plain
from .reference import join_heads, logits, position_bias, split_heads
from .stem import project_patches

__all__ = [
    'BACKENDS',
    'TUNED',
    'Attention',
    'StageShape',
    'are_plain',
    'attend_by_index',
    'checkpointed_block',
    'choose',
    'fusable_parts',
    'fused_block',
    'fused_merge',
    'fuses',
    'is_plain',
    'join_heads',
    'logits',
    'map_attention',
    'position_bias',
    'project_patches',
    'split_heads',
]
