from .scenes import runs  # noqa: F401
