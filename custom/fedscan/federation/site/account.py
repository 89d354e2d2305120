"""A site's privacy account: one line for each leg that it has trained privately, written before it trains."""

import os

import filelock
from pydantic import BaseModel, ValidationError

from fedscan.artifacts.results import Spending
from fedscan.errors import DataError, RunError
from fedscan.federation.answering import timestamp
from fedscan.federation.place import Place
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


class Account:
    def __init__(self, place: Place, training_cases: int) -> None:
        study = place.stage.study
        assert study.privacy
        self._path, self._run, self._privacy, self._legs = place.privacy_account, place.run, study.privacy, study.legs
        self._dataset, self._folder = study.dataset.lower(), str(place.dataset(place.name).path.resolve())
        in_epoch = steps_in_epoch(training_cases, study.batch_size)
        in_leg = in_epoch * study.epochs
        self._leg = Steps(
            noise_for(study.privacy, 1 / in_epoch, in_leg * study.legs * study.rounds), 1 / in_epoch, in_leg
        )

    def spending(self) -> Spending:
        entries = self._entries()
        return Spending(
            epsilon=self._epsilon(entries),
            before_this_run=self._epsilon([entry for entry in entries if entry.run != self._run]),
            noise_multiplier=self._leg.noise_multiplier,
            is_exhausted=self._epsilon(entries, more_legs=self._legs) > self._privacy.epsilon,
        )

    def charge_one_leg(self) -> float:
        """Gives the noise multiplier that the leg must use."""
        with filelock.FileLock(f"{self._path}.lock"):
            if self._epsilon(self._entries(), more_legs=1) > self._privacy.epsilon:
                raise RunError(f"more training would pass its privacy budget of ε = {self._privacy.epsilon:g}.")
            noise, rate, steps = self._leg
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

    def _epsilon(self, entries: list[_Entry], more_legs: int = 0) -> float:
        spent = [Steps(entry.noise_multiplier, entry.sampling_rate, entry.steps) for entry in entries]
        return epsilon_of(spent + [self._leg] * more_legs, self._privacy.delta)
