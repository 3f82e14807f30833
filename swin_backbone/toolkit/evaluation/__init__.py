"""How good a model is: its metrics, its best score threshold, and its mistakes."""
