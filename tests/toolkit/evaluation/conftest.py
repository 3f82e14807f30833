from ..prediction.scenes import runs  # noqa: F401
