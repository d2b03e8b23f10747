"""The vocabulary: records, labels, run-length masks, problems, limits and errors; and small utilities."""
