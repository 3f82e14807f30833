"""The paper's figure in torch alone. Submodules are named as in mmdet and mmseg."""

from .swin import Swin

__all__ = ['Swin']
