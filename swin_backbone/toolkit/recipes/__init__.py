"""Choosing a recipe for a folder of labelled images, and the flags that amend any config."""
