"""`accelerate`: our back ends in the Swin of another library, which is then called its host."""

from .acceleration import accelerate, can_accelerate, restore
from .comparison import compare

__all__ = ['accelerate', 'can_accelerate', 'compare', 'restore']
