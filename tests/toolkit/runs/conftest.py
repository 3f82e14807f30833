import pytest


@pytest.fixture(autouse=True)
def always_in_a_scratch_folder(in_a_scratch_folder):
    """These commands write to `work_dirs/`, unless they are told otherwise."""
