"""From a Plan to arrays: each image is resampled once, straight into its place in the batch."""
