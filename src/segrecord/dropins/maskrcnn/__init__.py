"""The drop-in for ModelZoo's Mask R-CNN, which `segrecord.maskrcnn` exports."""
