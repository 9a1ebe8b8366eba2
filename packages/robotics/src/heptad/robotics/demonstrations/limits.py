"""The sizes past which a data set is refused, before anything is allocated for it."""

METADATA_BYTES = 1 << 29  # one file of metadata, unpacked
BLOCK_BYTES = 1 << 31  # one TFRecord record, or the wanted columns of one Parquet row group
EPISODE_BYTES = 1 << 33  # one episode's pictures and numbers, after resizing
EPISODE_FRAMES = 1_000_000
FILE_ROWS = 100_000_000
PICTURE_PIXELS = 1 << 26
VECTOR_WIDTH = 16_384  # a wider key, such as a depth map, is not offered as an action or a state
