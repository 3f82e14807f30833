"""The ops of mmcv that Swin's configs call, over torchvision, PyTorch and a kernel of our own.

Each function stands in for one of the compiled module `mmcv._ext`, and has its name and arguments.
mmcv's own autograd functions call it, mostly with a buffer to fill. `extension.py` lists them.
"""
