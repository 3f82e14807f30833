"""Every step as the papers write it, in standard operators. The back ends are held to this."""

from .definitions import compute

__all__ = ['compute']
