"""The recipes: for each model family, one object that fits its config to some data and a device.

To add one, put a subclass of `Recipe` in a new file here, and its config in `configs/finetune/`.
"""
