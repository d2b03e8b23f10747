"""A small dataset of drawn shapes, with configs that learn it on a CPU."""
