"""Finding our steps in a traced graph, and putting them in the place of what they compute.

A pattern matches only if every node within it is accounted for: each view is shown to move the
values exactly as the step does, and each number goes into the step. Nothing is compared by trying.
"""

from .rewriting import Mismatch, Rewriter

__all__ = ['Mismatch', 'Rewriter']
