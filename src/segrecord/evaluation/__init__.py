"""Scoring a checkpoint against the records, in the source pictures' own coordinates."""
