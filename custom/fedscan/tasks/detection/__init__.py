"""Putting boxes around lesions."""

from typing import TYPE_CHECKING

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.config.cohort import Cohort
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.data.case import NORMAL, UnusableFile
from fedscan.data.decoding import IndexedCase
from fedscan.planning.pictures import plan_pictures
from fedscan.planning.pooling import Summaries, pool
from fedscan.tasks.kind import TaskKind

if TYPE_CHECKING:
    from fedscan.tasks.base import Task


class DetectionKind(TaskKind):
    has_summable_metric = True

    def plan(self, study: Study, summaries: Summaries) -> Plan:
        target = Target(classes=tuple(label for label in study.labels if label != NORMAL))
        return plan_pictures(study, pool(study, summaries), target)

    def require(self, item: IndexedCase, cohort: Cohort, inference: Inference) -> None:
        case, classes = item.case, set(cohort.labels) - {NORMAL}
        if not (case.is_marked or case.label):
            raise UnusableFile(case.image, "has no label, box or mask", "Add one.")
        labels = {case.label} if item.has_lesion or not (case.masks or case.label == NORMAL) else set()
        if case.regions and not case.masks:
            labels = {region.label or case.label for region in case.regions}
        if labels - classes - ({""} if len(classes) == 1 else set()):
            raise UnusableFile(case.image, "a lesion has none of the study's labels", "Label it, or use label_map.")
        if case.masks and len(item.structures) > 1 and len(case.masks) == 1:
            cause = "its mask has several classes, and boxes take the image's one label"
            raise UnusableFile(case.image, cause, "Give boxes with their own labels, or a mask of the lesions alone.")

    def module_for(self, card: ModelCard) -> type[Task]:
        from fedscan.tasks.detection.module import Detector

        return Detector


TASK = DetectionKind()
