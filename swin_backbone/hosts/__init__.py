"""`accelerate`: our back ends in the Swin of another library, which is then called its host."""

from .acceleration import accelerate, restore

__all__ = ['accelerate', 'restore']
