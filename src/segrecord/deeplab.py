"""A drop-in for the `src/data/dataset.py` of ModelZoo's DeepLabv3. See docs/modelzoo.md."""

from segrecord.dropins.deeplab import SegDataset

__all__ = ["SegDataset"]
