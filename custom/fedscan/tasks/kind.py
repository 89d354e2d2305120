"""What the rest of fedscan needs to know about a task, without PyTorch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.config.cohort import Cohort
from fedscan.config.model_spec import ModelSpec
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.data.case import NORMAL, Case, UnusableFile
from fedscan.data.decoding import IndexedCase
from fedscan.planning.pooling import Summaries

if TYPE_CHECKING:
    from fedscan.tasks.base import Task


class TaskKind(ABC):
    """A kind of problem: how it is planned, which cases it can use, and which module learns it."""

    has_summable_metric = False  # Its scores over all sites come from counts that are summed under encryption.
    can_train_alone = True  # A site's own training makes a baseline.
    has_part_for_each_site = False  # Its network cannot be built until the sites are named.
    trial_scores: tuple[str, ...] = ()  # When it tries out a generator, these count as the generator's own.

    @abstractmethod
    def plan(self, study: Study, summaries: Summaries) -> Plan:
        """With no summaries, the plan for 2D images with one kind of lesion."""

    @abstractmethod
    def require(self, item: IndexedCase, cohort: Cohort, inference: Inference) -> None:
        """Raises UnusableFile if the case can be neither trained on nor scored."""

    @abstractmethod
    def module_for(self, card: ModelCard) -> type[Task]: ...

    def outputs(self, study: Study, target: Target) -> int:
        return len(target.classes)

    def inference(self, study: Study) -> Inference:
        has_seen_flips = study.augmentation != "none" and study.may_mirror
        return Inference(precision=study.precision, average_flips=has_seen_flips)

    def serves_one_site(self, study: Study) -> bool:
        """Whether a site's saved model has learnt only that site's images."""
        return False

    def model_card(self, study: Study, plan: Plan) -> ModelCard:
        study, preprocessing = study.planned(plan.settings), plan.preprocessing
        options = {key: value for key, value in study.model if key not in ("start_from", "width")}
        network = ModelSpec(
            **options,
            width=study.model.width if "width" in study.model.model_fields_set else None,
            task=study.task,
            channels=preprocessing.channels,
            classes=plan.target.classes,
            outputs=self.outputs(study, plan.target),
            size=preprocessing.size.shape,
            spacing_mm=preprocessing.spacing_mm,
            sites=study.sites if self.has_part_for_each_site else (),
            seed=study.seed,
            wants_batch_norm=study.wants_batch_norm,
            is_private=study.privacy is not None,
            may_be_pruned=study.pruning is not None,
        )
        return ModelCard(
            name=study.name,
            network=network,
            target=plan.target,
            preprocessing=preprocessing,
            inference=self.inference(study),
            cohort=study.cohort.model_copy(update={"slices": not preprocessing.takes_volumes}),
            strata=study.strata,
            plan=plan.settings,
            study=study.model_dump(mode="json"),
        )


def require_mask(case: Case) -> None:
    if not case.is_marked and case.label != NORMAL:
        fix = "Add one, or label the image normal if it has no lesion. To learn labels, set 'task: classification'."
        raise UnusableFile(case.image, "has no mask", fix)
