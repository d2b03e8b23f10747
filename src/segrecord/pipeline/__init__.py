"""From records to batches: the sampler, the steps and their Plan, two engines, the loader and its dataset."""
