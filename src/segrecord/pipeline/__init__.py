"""Records to training batches: order, steps, plan, render, and the MindSpore dataset."""
