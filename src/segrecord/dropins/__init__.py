"""Replacements for other programs' dataset scripts. Their public faces are modules of `segrecord`."""
