"""The stated limits. Input past one is refused before it costs time or memory."""

MAX_PIXELS = 250_000_000  # per image; run edges are int32
MAX_OBJECTS = 100_000  # per image
MAX_VERTICES = 1_000_000  # per object
MAX_OUTLINE = 4_000_000  # pixels of outline per object; pycocotools takes 80 bytes for each
MAX_PARTS = 100_000  # polygons or RLEs per object
MAX_NUMBERS = 4_000_000  # in one annotation's JSON
MAX_EDGES = 32_000_000  # places where a mask turns on or off along a row, over all objects of an image
MAX_ROW_BYTES = 255 * 2**20  # MindRecord's largest page, less room for its bookkeeping
MAX_CONFIG_BYTES = 2**18
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 20_000  # after aliases are expanded
