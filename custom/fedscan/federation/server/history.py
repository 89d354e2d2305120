"""The server's memory of a run: the results so far, and the few sums that it may still need."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import BaseModel

from fedscan.aggregation.codec import UpdateSchema
from fedscan.artifacts.checkpoints import Checkpoints
from fedscan.artifacts.results import Results, Round
from fedscan.errors import RunError
from fedscan.federation.payload import Payload
from fedscan.metrics.catalogue import improves


class _Note(BaseModel):
    results: Results
    layout: UpdateSchema


class History:
    """A stage's checkpoints at the server: one for each kept round, with its sum and the results up to it."""

    def __init__(self, folder: Path) -> None:
        self._checkpoints = Checkpoints(folder)

    def latest(self) -> Results | None:
        held = self._checkpoints.rounds()
        return self._note(held[-1]).results if held else None

    def rewind(self, held_at_sites: Mapping[str, Collection[int]]) -> list[Round]:
        """The rounds to go on from: up to the last whose checkpoints are whole, here and at its sites."""
        held = self._checkpoints.rounds()
        options = [self._note(number).results.rounds for number in reversed(held) if number >= held[-1] - 1]
        for rounds in options:
            last = rounds[-1]
            if all(last.round in held_at_sites[site] for site in last.sites if site in held_at_sites):
                return rounds
        # A site has lost its state. It starts a new optimiser, which costs less than starting the run again.
        return options[0] if held and held[-1] > 1 else []

    def save(self, results: Results, total: Payload) -> None:
        note = _Note(results=results, layout=total.layout)
        self._checkpoints.save(len(results.rounds), total.tensors(), note.model_dump_json())
        self._checkpoints.keep_only(self.worth_keeping(results))

    def total(self, number: int) -> Payload:
        note = self._note(number)
        return Payload.from_tensors(self._checkpoints.tensors(number), note.layout, note.results.encrypted)

    def clear(self) -> None:
        self._checkpoints.keep_only(())

    def worth_keeping(self, results: Results) -> list[int]:
        """The last two rounds, and the best one as each of them knew it."""
        last = len(results.rounds)
        return sorted({last, last - 1, self.best(results, last - 1), self.best(results, last - 2)} - {0, -1})

    def best(self, results: Results, up_to: int | None = None) -> int:
        """Of the rounds whose sums are still held. Two rounds are compared on the sites that validated both."""
        held, catalogue, best = self._checkpoints.rounds(), results.catalogue, None
        for entry in (entry for entry in results.rounds[:up_to] if entry.round in held):
            if best and not best.round <= results.study.last_dense_round < entry.round:  # A pruned model always wins.
                common = sorted(entry.validation.keys() & best.validation.keys())
                if not improves(
                    *(catalogue.selection_score(each.validation[site] for site in common) for each in (entry, best))
                ):
                    continue
            best = entry
        return best.round if best else 0

    def _note(self, number: int) -> _Note:
        if (text := self._checkpoints.note(number)) is None:
            raise RunError(f"The server's checkpoint of round {number} is damaged. Resume the run.")
        return _Note.model_validate_json(text)
