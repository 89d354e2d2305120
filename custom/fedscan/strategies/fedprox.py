from typing import Any

from fedscan.config.study import Study
from fedscan.strategies._base import Strategy


class FedProx(Strategy):
    """FedProx (Li et al., 2020): a proximal term, weighted by `proximal_mu`, limits each site's drift in a round."""

    def callbacks(self, study: Study) -> list[Any]:
        from fedscan.training.callbacks import ProximalTerm

        return [ProximalTerm(study.proximal_mu)]


STRATEGY = FedProx()
