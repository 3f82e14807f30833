"""Finding out exactly what a module's `forward` computes, without letting it touch anything.

Its own code runs, but on proxies: for the module, its arguments, and every global that it names. A
proxy allows what we understand, and refuses all else, so nothing is stored, drawn or called back.
Two things come of a run:

- The graph of the tensor operations, with their shapes and without their values.
- The guards: every value that the code read. While they hold, it would take the same way again.
"""

from .graph import Node
from .guards import Guards
from .proxy import TraceError
from .trace import Trace

__all__ = ['Guards', 'Node', 'Trace', 'TraceError']
