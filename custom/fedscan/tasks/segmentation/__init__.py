"""Outlining lesions and structures, in images and in volumes."""

from typing import TYPE_CHECKING

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.config.cohort import Cohort
from fedscan.config.sections import Segmentation
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.data.case import UnusableFile
from fedscan.data.decoding import IndexedCase
from fedscan.errors import StudyError
from fedscan.planning.pictures import plan_pictures
from fedscan.planning.pooling import Summaries, pool
from fedscan.planning.targets import mask_target
from fedscan.planning.volumes import plan_patches
from fedscan.tasks.kind import TaskKind, require_mask

if TYPE_CHECKING:
    from fedscan.tasks.base import Task

_FOR_ONE_LESION = ("loss", "lesion_threshold", "roi_margin", "gmm")


class SegmentationKind(TaskKind):
    trial_scores = ("dice",)

    def plan(self, study: Study, summaries: Summaries) -> Plan:
        data, (target, notes) = pool(study, summaries), mask_target(study, summaries)
        idle = [key for key in _FOR_ONE_LESION if getattr(study.segmentation, key) != getattr(Segmentation(), key)]
        if idle and (data.is_volumes or len(target.classes) > 1):
            found = "volumes" if data.is_volumes else f"{len(target.classes)} classes"
            raise StudyError(
                f"'segmentation.{idle[0]}' is for 2D images with one class, and the sites have {found}. Remove it."
            )
        return (plan_patches if data.is_volumes else plan_pictures)(study, data, target, notes)

    def require(self, item: IndexedCase, cohort: Cohort, inference: Inference) -> None:
        require_mask(item.case)
        if inference.roi_margin is not None and not item.has_lesion:
            cause = "has no lesion to cut a region around"
            raise UnusableFile(item.case.image, cause, "Such studies use lesions only.")

    def module_for(self, card: ModelCard) -> type[Task]:
        from fedscan.tasks.segmentation import lesions, pictures, volumes

        if card.preprocessing.takes_volumes:
            return volumes.VolumeSegmenter
        return pictures.PictureSegmenter if len(card.classes) > 1 else lesions.LesionSegmenter

    def outputs(self, study: Study, target: Target) -> int:
        return len(target.classes) + target.has_background_logit

    def inference(self, study: Study) -> Inference:
        options = study.segmentation
        return Inference(
            precision=study.precision,
            average_flips=options.average_flips and study.may_mirror,
            lesion_threshold=options.lesion_threshold,
            roi_margin=options.roi_margin,
            gmm=options.gmm,
        )


TASK = SegmentationKind()
