"""Mask R-CNN with a feature pyramid. Every tensor has a fixed shape; flags mark what is padding."""
