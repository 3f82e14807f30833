"""The shipped configs. `swin-backbone configs DIR` copies them out."""
