from ..runs.conftest import always_in_a_scratch_folder  # noqa: F401
