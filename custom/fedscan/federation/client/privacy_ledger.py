"""A site's privacy ledger: one line for each local round that it has trained privately, written before it trains."""

import os

import filelock
from pydantic import BaseModel, ValidationError

from fedscan.artifacts.results import Spending
from fedscan.config.study import Study
from fedscan.errors import DataError, RunError
from fedscan.federation.client.redacting import timestamp
from fedscan.federation.context import SiteContext
from fedscan.training.privacy_budget import Steps, epsilon_of, noise_for, steps_in_epoch


class _Entry(BaseModel):
    format: int = 1
    time: str
    run: str
    dataset: str
    folder: str
    noise_multiplier: float
    sampling_rate: float
    steps: int


class PrivacyLedger:
    """The record of what one dataset has spent under differential privacy, in all its runs."""

    def __init__(self, context: SiteContext, study: Study, training_cases: int) -> None:
        assert study.privacy
        self._path, self._run, self._privacy = context.paths.privacy_ledger, context.run, study.privacy
        self._edge_rounds = study.local_rounds
        self._dataset, self._folder = study.dataset.lower(), str(context.dataset(context.name).path.resolve())
        in_epoch = steps_in_epoch(training_cases, study.batch_size)
        in_local_round = in_epoch * study.epochs
        self._local_round = Steps(
            noise_for(study.privacy, 1 / in_epoch, in_local_round * study.local_rounds * study.rounds),
            1 / in_epoch,
            in_local_round,
        )

    def spending(self) -> Spending:
        entries = self._entries()
        return Spending(
            epsilon=self._epsilon(entries),
            before_this_run=self._epsilon([entry for entry in entries if entry.run != self._run]),
            noise_multiplier=self._local_round.noise_multiplier,
            is_exhausted=self._epsilon(entries, more_local_rounds=self._edge_rounds) > self._privacy.epsilon,
        )

    def charge_local_round(self) -> float:
        """Gives the noise multiplier that the local round must use."""
        with filelock.FileLock(f"{self._path}.lock"):
            if self._epsilon(self._entries(), more_local_rounds=1) > self._privacy.epsilon:
                raise RunError(f"more training would pass its privacy budget of ε = {self._privacy.epsilon:g}.")
            noise, rate, steps = self._local_round
            entry = _Entry(
                time=timestamp(),
                run=self._run,
                dataset=self._dataset,
                folder=self._folder,
                noise_multiplier=noise,
                sampling_rate=rate,
                steps=steps,
            )
            with self._path.open("a", encoding="utf-8") as file:
                print(entry.model_dump_json(), file=file, flush=True)
                os.fsync(file.fileno())
        return noise

    def _entries(self) -> list[_Entry]:
        """Neither a new name for a folder nor a new folder for a name opens a new account."""
        try:
            entries = list(map(_Entry.model_validate_json, self._path.read_bytes().splitlines()))
        except FileNotFoundError:
            return []
        except ValidationError:
            raise DataError(f"{self._path}: a line is damaged. Restore the file; never shorten it.") from None
        return [entry for entry in entries if entry.dataset == self._dataset or entry.folder == self._folder]

    def _epsilon(self, entries: list[_Entry], more_local_rounds: int = 0) -> float:
        spent = [Steps(entry.noise_multiplier, entry.sampling_rate, entry.steps) for entry in entries]
        return epsilon_of(spent + [self._local_round] * more_local_rounds, self._privacy.delta)
