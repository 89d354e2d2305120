"""Drawing images like each site's, with one shared generator."""

from typing import TYPE_CHECKING

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.artifacts.plan import Plan
from fedscan.config.cohort import Cohort
from fedscan.config.preprocessing import Preprocessing, Resize
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.data.decoding import IndexedCase
from fedscan.errors import StudyError
from fedscan.planning.pooling import Summaries
from fedscan.tasks.kind import TaskKind, require_mask

if TYPE_CHECKING:
    from fedscan.tasks.base import Task


class GenerationKind(TaskKind):
    can_train_alone = False
    has_part_for_each_site = True

    def plan(self, study: Study, summaries: Summaries) -> Plan:
        """Its sites differ on purpose, so nothing is planned from them."""
        for site, summary in summaries.items():
            if len(summary.fingerprint.channels) > 1:
                raise StudyError(f"Site {site} has several channels, and a generator draws one. Offer one of them.")
        preprocessing = Preprocessing(window=study.window, size=Resize(shape=(study.image_size,) * 2))
        return Plan(target=Target(classes=study.labels), preprocessing=preprocessing)

    def require(self, item: IndexedCase, cohort: Cohort, inference: Inference) -> None:
        if inference.draws_masks:
            require_mask(item.case)

    def module_for(self, card: ModelCard) -> type[Task]:
        from fedscan.tasks.generation.module import GanModule

        return GanModule

    def outputs(self, study: Study, target: Target) -> int:
        return 1 + study.generation.masks

    def inference(self, study: Study) -> Inference:
        return Inference(precision=study.precision, draws_masks=study.generation.masks)

    def serves_one_site(self, study: Study) -> bool:
        return study.generation.share == "embeddings"


TASK = GenerationKind()
