"""The vocabulary: records, run-length masks, tasks, problems, limits and errors."""
