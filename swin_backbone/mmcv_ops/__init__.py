"""The compiled ops of mmcv and of Deformable DETR, as calls of our back ends.

Each function stands in for one of a compiled module, and has its name and arguments. The library's
own autograd functions call it, mostly with a buffer to fill. `extension.py` lists mmcv's.
"""
