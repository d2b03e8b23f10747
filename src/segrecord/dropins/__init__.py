"""Replacements for other programs' dataset scripts.

Users import them from `segrecord.maskrcnn`, `segrecord.deeplab` and `segrecord.mindyolo`.
"""
