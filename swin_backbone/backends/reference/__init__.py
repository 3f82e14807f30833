"""Every step as the papers write it, in standard operators. The back ends are held to this."""

from .definitions import compute, dropped, layer_norm, residual

__all__ = ['compute', 'dropped', 'layer_norm', 'residual']
