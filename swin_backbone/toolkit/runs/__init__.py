"""The directory of a run: opening it, resuming from it, and claiming it for training."""
