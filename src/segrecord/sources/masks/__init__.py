"""What the values and colors of a dataset's masks mean, and reading them so."""
