"""From a Plan to arrays: each picture is resampled once, straight into its place in the batch."""
