"""Records as they are shaped on reading: joined, chosen, relabelled, cut into tiles, or loose image files."""
