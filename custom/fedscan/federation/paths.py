"""Where a participant keeps things. Stored runs resume from these names."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedscan.config.document import is_edge
from fedscan.config.stages import Stage
from fedscan.files import private_folder


def store_in(kit: Path) -> Path:
    """Beside the job folders that NVFlare makes and deletes."""
    return private_folder(kit / "fedscan")


@dataclass(frozen=True, kw_only=True)
class RunPaths:
    """One participant's folders for one stage of a run. Each is made when it is first asked for."""

    participant: str
    kit: Path
    app: Path
    run: str
    title: str  # Names a deployed site's folder of results.
    output: Path | None  # A simulation's, which takes the kit's part.
    stage: Stage | None  # None for the study itself.

    @cached_property
    def run_state(self) -> Path:
        """Checkpoints and the run's key, for the owner's eyes only."""
        if self.output:
            return private_folder(self.output / "state" / self.participant)
        return private_folder(store_in(self.kit) / "state" / self.run)

    @cached_property
    def state(self) -> Path:
        """The stage's part of it."""
        return private_folder(self.state_of(self.stage)) if self.stage else self.run_state

    def state_of(self, stage: Stage) -> Path:
        """That of a fold or a trial. It is not made."""
        return self.run_state / "stages" / stage.name

    @cached_property
    def results(self) -> Path:
        if self.stage and self.stage.fold:
            return self.state
        if self.stage:
            return private_folder(replace(self, stage=None).results / self.stage.name)
        if self.participant == "server":
            return self.output or self.app.parent  # The job's folder is what the admin console downloads.
        if self.output:
            return private_folder(self.output / ("edges" if is_edge(self.participant) else "sites") / self.participant)
        return private_folder(store_in(self.kit) / "results" / self.title)

    @property
    def privacy_ledger(self) -> Path:
        """A simulated site lives for one run. A real one keeps one ledger for all its jobs."""
        return (self.run_state if self.output else store_in(self.kit)) / "privacy.jsonl"
