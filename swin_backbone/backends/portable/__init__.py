"""The tuned path in PyTorch operations, for any device."""

from ..interface import Case
from ..steps import Attention, Branch, DeformableConv, Patches, RoiAlign
from . import attention, branch, deformable_conv, roi_align
from .layers import NormLayer
from .patches import PatchKernel

KERNELS = {
    Attention: attention,
    Branch: branch,
    Patches: PatchKernel(NormLayer),
    DeformableConv: deformable_conv,
    RoiAlign: roi_align,
}
SAVES_LOG_SUMS = False


def limit(case: Case) -> None:
    return None


def check(case: Case) -> None:
    """Do nothing: this back end runs only torch's own operations."""
