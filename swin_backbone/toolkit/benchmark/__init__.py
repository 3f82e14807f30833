"""Timing and weighing our backbone beside its peers, in one run."""
