from fedscan.config.study import Study
from fedscan.strategies._base import Strategy


class FedBN(Strategy):
    """FedBN (Li et al., 2021): each site keeps its own BatchNorm layers, against differences between scanners."""

    keeps_batch_norm_local = True

    def conflicts(self, study: Study) -> list[str]:
        if study.privacy:
            reason = "BatchNorm mixes images, so none is left for fedbn to keep"
            return [f"under differential privacy, {reason}. Use --set strategy=fedavg."]
        if study.task == "generation":
            return ["the generator has no BatchNorm layer for fedbn to keep local. Use fedavg."]
        return []


STRATEGY = FedBN()
