"""How much data is accepted. docs/data.md states the same numbers."""

PIXELS = 2**30  # in one image: OpenCV's own limit, which it checks from the header
BANDS = 128  # the most that OpenCV resizes
ANNOTATIONS = 20_000_000  # in one data set
LABEL_FILE_BYTES = 4 * 2**30
