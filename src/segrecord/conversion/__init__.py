"""Sources to store: checks and problems, shard tasks, resuming."""
