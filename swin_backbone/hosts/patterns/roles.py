"""Which patterns each kind of module is searched for, and how much of it must be found."""

from __future__ import annotations

from ...fusion import LeftUnfused, NotFusable
from . import attention, branches, deformable, dense, patches
from .rewriting import Mismatch, Rewriter

BLOCK, MERGE, STEM = 'block', 'merge', 'stem'
DEFORMABLE_ATTENTION, DEFORMABLE_CONV = 'deformable attention', 'deformable convolution'
MASK_HEAD = 'mask head'
LAYER = 'layer'  # of an encoder, or a part of one: around or beside deformable attention


def fuse(role: str, rewriter: Rewriter, has_dense_kernels: bool) -> str | None:
    """Put steps into the graph. Returns why a part of the module is not fused, if one is not.

    Raises:
        NotFusable: if too little is fused to be worth it.
    """
    if role == BLOCK:
        return _block(rewriter)
    if role in (MERGE, STEM):
        _patches(role, rewriter)
    else:
        _around_deformable_attention(role, rewriter, has_dense_kernels)
    return None


def _block(rewriter: Rewriter) -> str | None:
    causes = rewriter.each(['add'], branches.fuse_branch)
    alone = rewriter.each(attention.ROOTS, attention.fuse_core)
    if rewriter.remaining('softmax', 'attention') or not rewriter.steps():
        raise (alone[-1:] or causes or [Mismatch('it has no attention within windows')])[0]
    branches.chain_branches(rewriter)
    return causes[0].args[0] if causes else None


def _patches(role: str, rewriter: Rewriter) -> None:
    layers = rewriter.remaining('linear', 'layer_norm')
    if not layers:
        raise NotFusable('it has no plain layer')
    if role == STEM and layers[-1].device.type != 'cpu':
        raise LeftUnfused("cuDNN's convolution rounds to TF32, and the module's results with it")
    rewrite = patches.fuse_merge if role == MERGE else patches.fuse_stem
    causes = rewriter.each([layers[-1].op], rewrite)
    if causes:
        raise causes[-1]


def _around_deformable_attention(role: str, rewriter: Rewriter, has_dense_kernels: bool) -> None:
    causes = rewriter.each(['permute', 'contiguous'], deformable.find_operator)
    causes += rewriter.each(['deformable_attention'], deformable.fuse_operator)
    is_left = rewriter.remaining('grid_sample', 'deformable_attention')
    if is_left or (role == DEFORMABLE_ATTENTION and not rewriter.steps()):
        raise (causes or [Mismatch('it does not sample and sum in the standard way')])[0]
    if has_dense_kernels:
        rewriter.each(['layer_norm'], dense.fuse_feed_forward)
        rewriter.each(['add'], dense.fuse_feed_forward)
        rewriter.each(['linear'], dense.fuse_linear)
    if not rewriter.steps():
        raise LeftUnfused('our kernels have nothing for it on this device')
