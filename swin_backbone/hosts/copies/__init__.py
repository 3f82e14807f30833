"""Adapters for copies of the authors' code, which are known by their structure alone.

Copies get edited, so nothing is assumed of one that has not been seen:

- `fingerprint.py` sums up a module's settings and code at each call. The probe runs for each new
  fingerprint.
- `rehearsal.py` runs the module's own `forward` at each new size, around stand-ins for its layers.
  That shows how it pads, shifts and masks a map of that very size.
- A mask or an index that the parent passes is compared with the usual one, once for each tensor.
"""

from .block import Block
from .patches import Merge, Stem

__all__ = ['Block', 'Merge', 'Stem']
