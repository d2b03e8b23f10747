"""The drop-in for ModelZoo's Mask R-CNN. `segrecord.maskrcnn` is its public face."""
