"""What follows from a study's keys, for a study and for the record that a run keeps of one."""

from typing import Any


class StudyTraits:
    """Properties of anything that has a study's keys."""

    @property
    def uses_true_regions(self: Any) -> bool:
        """Whether cases are cut with their true masks, which every score must then say."""
        cuts = {"segmentation": self.segmentation.roi_margin, "classification": self.classification.patch_size}
        return cuts.get(self.task) is not None

    @property
    def local_rounds(self: Any) -> int:
        """How often in a round a site trains and sends."""
        return int(self.edge_rounds if self.topology == "edges" else 1)

    @property
    def last_dense_round(self: Any) -> int:
        return int(self.pruning.after_round or 0 if self.pruning else self.rounds)
