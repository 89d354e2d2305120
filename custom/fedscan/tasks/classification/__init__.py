"""Naming the class, or the several labels, of an image or a volume."""

from typing import TYPE_CHECKING

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.config.cohort import Cohort
from fedscan.config.study import Study
from fedscan.data.case import NORMAL, UnusableFile
from fedscan.data.decoding import IndexedCase
from fedscan.planning.pictures import plan_pictures
from fedscan.planning.pooling import Summaries, pool
from fedscan.planning.targets import label_target
from fedscan.planning.volumes import plan_whole_volumes
from fedscan.tasks.kind import TaskKind

if TYPE_CHECKING:
    from fedscan.tasks.base import Task

_LARGEST_READY_CUT = 3  # In patch sizes.


class ClassificationKind(TaskKind):
    has_summable_metric = True
    trial_scores = ("auc", "accuracy", "f1")

    def plan(self, study: Study, summaries: Summaries) -> Plan:
        data = pool(study, summaries)
        return (plan_whole_volumes if data.is_volumes else plan_pictures)(study, data, label_target(study, summaries))

    def require(self, item: IndexedCase, cohort: Cohort, inference: Inference) -> None:
        case, size = item.case, inference.patch_size
        if not case.label:
            raise UnusableFile(case.image, "has no label", "Add one.")
        if size and not item.has_lesion and case.label != NORMAL and max(item.shape) > _LARGEST_READY_CUT * size:
            raise UnusableFile(case.image, "has no mask to cut a patch around", "Add one, or supply the patch itself.")

    def module_for(self, card: ModelCard) -> type[Task]:
        from fedscan.tasks.classification import module, volumes

        return volumes.VolumeClassifier if card.preprocessing.takes_volumes else module.Classifier

    def inference(self, study: Study) -> Inference:
        own = {"patch_size": study.classification.patch_size, "fixed_features": study.caches_features}
        return super().inference(study).model_copy(update=own)


TASK = ClassificationKind()
