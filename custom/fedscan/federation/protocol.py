"""The steps that a study has, and the sum that each must be given. A site holds the server to both."""

from dataclasses import dataclass

from fedscan.config.stages import Stage
from fedscan.config.study import Study
from fedscan.federation.messages import Order

SOLO_STEPS = ("warm_up", "share")  # Their answer is one site's model, and no part of a sum.
MEMBER = "member:"  # Before a site's name, it names that site's model in an ensemble.


@dataclass(frozen=True, slots=True)
class Due:
    purpose: str
    contributors: int


def steps_of(stage: Stage) -> set[str]:
    study = stage.study
    has_baselines = study.baselines and study.task != "generation"
    optional = {
        ("warm_up",): study.warm_up_passes,
        ("average_norms",): study.strategy == "fedbn",
        ("train_alone",): has_baselines,
        ("share", "score"): (has_baselines and not stage.trial) or study.ensemble,
        ("score_ensemble",): study.ensemble,
        # A trial's sites hold different modalities, whose scores mean nothing together.
        ("tally", "summarise"): study.task in ("classification", "detection") and not stage.trial,
        ("close",): not stage.name,
    }
    return {"join", "train", "validate", "test"} | {
        step for steps, is_in in optional.items() if is_in for step in steps
    }


def purpose_of(step: str, order: Order, study: Study) -> str:
    """What the weights that answer an order are for. It is sealed into their sum."""
    detail = order.model if step == "share" else order.round
    leg = f".{order.leg}" if step == "train" and order.leg < study.legs else ""
    return f"{order.stage} {step} {detail}{leg}".strip()


def sum_due(step: str, order: Order, study: Study, site: str, quorum: int) -> Due | None:
    """So that the server cannot pass off another."""

    def answer_to(earlier: str, number: int, contributors: int = quorum, leg: int = study.legs) -> Due:
        return Due(purpose_of(earlier, order.model_copy(update={"round": number, "leg": leg}), study), contributors)

    match step:
        case "train" if order.leg > 1:
            return answer_to("train", order.round, fewest_at_edge(study, order.sites, site, quorum), order.leg - 1)
        case "train" | "validate" if order.round > 1:
            return answer_to("train", order.round - 1)
        case "train" | "warm_up" if order.warmed and study.warm_up_passes:
            return answer_to("warm_up", order.warmed, 1)
        case "test" if study.strategy == "fedbn":
            return answer_to("average_norms", order.round)
        case "test" | "average_norms":
            return answer_to("train", order.round)
        case "score":
            return answer_to("share", 0, 1)
        case "summarise":
            return answer_to("tally", 0)
    return None


def fewest_at_edge(study: Study, sites: list[str], site: str, quorum: int) -> int:
    """In the sum that comes back from this site's edge, if every absence falls there."""
    neighbours = next((group for group in study.edges_of(sites).values() if site in group), [])
    return max(1, len(neighbours) - (len(sites) - quorum))
