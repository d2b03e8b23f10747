"""A scorer for each task: one module each, and one line in the registry. `base` has their contract."""

from segrecord.core.tasks import Task
from segrecord.evaluation.scorers.base import Scorer
from segrecord.evaluation.scorers.instances import InstanceScorer
from segrecord.evaluation.scorers.panoptic import PanopticScorer
from segrecord.evaluation.scorers.semantic import SemanticScorer
from segrecord.evaluation.scorers.video import VideoScorer

SCORERS: dict[Task, type[Scorer]] = {
    Task.INSTANCE: InstanceScorer,
    Task.SEMANTIC: SemanticScorer,
    Task.PANOPTIC: PanopticScorer,
    Task.VIDEO: VideoScorer,
}
