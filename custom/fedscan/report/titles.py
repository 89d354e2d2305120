"""What the report calls each model."""

from fedscan.artifacts.results import (
    ALONE,
    ENSEMBLE,
    GENERATED,
    GLOBAL,
    OWN,
    POOLED,
    UNPRUNED,
    Results,
    alone,
)
from fedscan.tasks.classification.classical import CLASSICAL


def model_titles(results: Results) -> dict[str, str]:
    """Of the models that were scored, in the order shown."""
    study = results.study
    scored = {model for site in results.sites.values() for model in site.models} | set(results.together)
    shared = {site for site in results.sites if sum(alone(site) in at.models for at in results.sites.values()) > 1}
    own = "Federated" + ", pruned" * bool(study.pruning) + ", then fine-tuned" * bool(study.fine_tune_epochs)
    titles = {
        OWN: own + ", each site's own" * (GLOBAL in scored),
        GLOBAL: "Federated, the global model",
        UNPRUNED: f"Federated, before pruning (round {study.last_dense_round})",
        ENSEMBLE: "Ensemble of the sites' models",
        POOLED: "All data pooled",
        ALONE: "Each site alone",
        GENERATED: "Each site alone, with generated images",
        **{kind: f"{title}, each site alone" for kind, title in CLASSICAL.items()},
        **{f"{POOLED}:{kind}": f"{title}, all data pooled" for kind, title in CLASSICAL.items()},
        **{alone(site): f"{site} alone" for site in results.sites if site in shared},
    }
    scored |= {ALONE for site in results.sites if alone(site) in scored}
    return {model: title for model, title in titles.items() if model in scored}
