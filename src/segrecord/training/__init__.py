"""Models, the training loop and evaluation."""
