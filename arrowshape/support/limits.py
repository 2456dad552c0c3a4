"""Bounds on what is read from files and arguments. `docs/limits.md` states them."""

MAX_RANK = 32
MAX_ELEMENTS = 2**31 - 1
"""Values in one row: the longest fixed-size list that Arrow can describe."""
MAX_METADATA_BYTES = 1 << 20
MAX_PIPELINE_BYTES = 1 << 22
MAX_JSON_DEPTH = 16
MAX_STEPS = 1000
MAX_ITEMS = 1 << 20
"""In a list that is an argument."""
MAX_VALUES_ALONG_ROWS = 4096
MAX_COLUMN_OPERANDS = 10_000
"""In one step."""
MAX_PATTERN_LENGTH = 1000
MAX_PIXELS = 175_000_000
"""In an image that is decoded or made by `resize`."""
MAX_RESIZED_SIDE = 1 << 22

MAX_ONNX_BYTES = 2**31 - 2**24
"""In a model that `to_onnx` merges: what Protobuf holds, less room for the other steps."""
MAX_IMAGE_FILE_BYTES = 1 << 28
"""In an image file or a file beside one, whether loose or in a tar or zip shard."""
MAX_TIFF_PAGES = 1 << 16
