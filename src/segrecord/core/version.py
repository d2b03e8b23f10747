"""The release's number. A Dask worker must have the same one, so raise it with each release."""

VERSION = "0.3.0"
