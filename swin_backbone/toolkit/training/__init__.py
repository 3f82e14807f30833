"""`train`, and our subclasses of mmengine's Runner, loops and hooks, on which `test` runs too.

A *step* is one iteration of training. A *job* is all the ranks of one command.
"""
