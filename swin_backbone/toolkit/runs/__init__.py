"""A run's directory and its record: opening a run, resuming it, and claiming it for training."""
