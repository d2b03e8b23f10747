"""Training a model and scoring its checkpoints, on one device or on many ranks."""
