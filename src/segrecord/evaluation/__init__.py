"""Scoring a checkpoint against the records, in the source images' own coordinates."""
