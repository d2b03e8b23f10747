"""A drop-in for what MindYOLO's scripts import from `mindyolo.data`. See docs/mindyolo.md."""

from segrecord.dropins.mindyolo.dataset import COCODataset, create_loader
from segrecord.dropins.mindyolo.scoring import COCO80_TO_COCO91_CLASS

__all__ = ["COCO80_TO_COCO91_CLASS", "COCODataset", "create_loader"]
