"""Records as a config shapes them on reading."""

from segrecord.pipeline.views.view import View, open_view

__all__ = ["View", "open_view"]
