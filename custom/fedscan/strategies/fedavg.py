from fedscan.strategies._base import Strategy


class FedAvg(Strategy):
    """Federated averaging (McMahan et al., 2017): the mean of the sites' weights, by their training cases."""


STRATEGY = FedAvg()
