"""What a strategy can change."""

from typing import Any

from fedscan.config.study import Study


class Strategy:
    """A federated learning strategy: how it departs from averaging every weight, which is what the defaults do."""

    keeps_batch_norm_local = False  # Such layers stay out of each round's update, and are averaged once at the end.

    def conflicts(self, study: Study) -> list[str]:
        """Why it cannot serve that study, each reason with its fix."""
        return []

    def callbacks(self, study: Study) -> list[Any]:
        """Lightning callbacks for a site's training in a round. Import them here, and not at the top of the file."""
        return []
