"""The tuned path in PyTorch operations, for any device."""

from ..interface import Case
from ..steps import Attention, Branch, Patches
from . import attention, branch
from .layers import NormLayer
from .patches import PatchKernel

KERNELS = {Attention: attention, Branch: branch, Patches: PatchKernel(NormLayer)}


def limit(case: Case) -> None:
    return None


def check(case: Case) -> None:
    """There is nothing here that torch has not checked."""
