"""Records as a config shapes them on reading: `records` as a list, `classes`, `holdout` and `tiles`."""

from segrecord.pipeline.views.opening import open_view
from segrecord.pipeline.views.paths import record_paths, with_absolute_records
from segrecord.pipeline.views.view import View

__all__ = ["View", "open_view", "record_paths", "with_absolute_records"]
