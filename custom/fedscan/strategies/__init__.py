"""Federated learning strategies, one file each. Importing one must not import PyTorch, since the server does."""

from fedscan import registry
from fedscan.config.study import Study
from fedscan.strategies._base import Strategy

__all__ = ["Strategy", "strategy_of"]


def strategy_of(study: Study) -> Strategy:
    """The `STRATEGY` of the file here, or of the `fedscan.strategies` entry point, that the study names."""
    strategy: Strategy = registry.load(__name__, study.strategy).STRATEGY
    return strategy
