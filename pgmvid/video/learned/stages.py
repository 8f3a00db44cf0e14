"""The learned stages of a pipeline, together."""

from dataclasses import dataclass

from pgmvid.learning.forests import Forest
from pgmvid.video.learned.context import ContextNetwork
from pgmvid.video.learned.evidence import Evidence
from pgmvid.video.learned.exemplars import Exemplars
from pgmvid.video.learned.masks import Masker
from pgmvid.video.learned.objects import ObjectLearner
from pgmvid.video.learned.order import OrderLearner
from pgmvid.video.learned.perceptrons import Perceptron


@dataclass(frozen=True)
class Stages:
    """A stage that is missing falls back on the supplied input, or on the untrained rule."""

    evidence: Evidence | None = None
    detectors: list[Exemplars] | None = None
    objects: ObjectLearner | None = None
    order: OrderLearner | None = None


RECORDS = (
    *(Stages, Evidence, ContextNetwork, Forest, Exemplars),
    *(ObjectLearner, Masker, Perceptron, OrderLearner),
)
"""All that a stored pipeline may hold. A file names them, and their fields."""
