"""The trainings that one study stands for: itself, each fold of its cross-validation, and a generator's trials.

A trial trains a classifier or a segmenter with and without generated images. Server and sites each work the stages
out from the study, so a message only ever names one.
"""

from dataclasses import dataclass

from fedscan.config.study import Study

MAIN = ""
TRIAL_MODELS = {"classification": "classifier", "segmentation": "segmenter"}  # Their study keys and their folders.


@dataclass(frozen=True, slots=True)
class Stage:
    study: Study
    fold: str = ""
    trial: str = ""  # Its task.

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.fold, self.trial)))


def stages_of(study: Study) -> dict[str, Stage]:
    """In the order that they run."""
    stages = [stage for whole in (Stage(study), *_folds(study)) for stage in (whole, *_trials(whole))]
    return {stage.name: stage for stage in stages}


def _folds(study: Study) -> list[Stage]:
    plan = study.cross_validation
    return [
        Stage(
            study.model_copy(
                update={
                    "split": study.split.model_copy(
                        update={"fold": (fold, plan.folds), "seed": study.split.seed + repeat}
                    ),
                    "seed": (study.seed + repeat) % 2**32,
                    "release_model": False,
                }
            ),
            fold=f"fold-{repeat + 1}-{fold}",
        )
        for repeat in range(plan.repeats if plan else 0)
        if plan
        for fold in range(1, plan.folds + 1)
    ]


def _trials(whole: Stage) -> list[Stage]:
    study = whole.study
    if study.task != "generation" or not study.generation.trial_rounds:
        return []
    is_possible = {"classification": len(study.labels) > 1, "segmentation": study.generation.masks}
    kept = {"name", "dataset", "labels", "label_map", "window", "image_size", "seed", "precision", "split"}
    kept |= {"topology", "edges", "encryption", "deadline_seconds"}
    shared = {key: getattr(study, key) for key in kept} | {
        "rounds": min(study.rounds, study.generation.trial_rounds),
        "batch_size": 32,
        "baselines": True,
        "quorum": 1,
        # As the generator draws them: grey slices that keep no calibration.
        "slices": True,
        "colour": False,
        "normalisation": "zscore",
    }
    return [
        Stage(Study(task=task, model=getattr(study.generation, key), **shared), whole.fold, task)
        for task, key in TRIAL_MODELS.items()
        if is_possible[task]
    ]
