"""From a user's folder of labelled images to a checked, frozen `Data`. Nothing here reads a config.

Saved configs name `registry`, `for_mmdet` and `lazy_masks` by their paths, so those cannot move.
"""
