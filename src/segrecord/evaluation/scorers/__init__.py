"""A scorer for each task. `base` has their contract, and `SCORERS` is the registry."""

from segrecord.core.tasks import Task
from segrecord.evaluation.scorers.base import Scorer
from segrecord.evaluation.scorers.instances import InstanceScorer
from segrecord.evaluation.scorers.label_maps import SemanticScorer, VideoScorer
from segrecord.evaluation.scorers.panoptic import PanopticScorer

SCORERS: dict[Task, type[Scorer]] = {
    Task.INSTANCE: InstanceScorer,
    Task.SEMANTIC: SemanticScorer,
    Task.PANOPTIC: PanopticScorer,
    Task.VIDEO: VideoScorer,
}
