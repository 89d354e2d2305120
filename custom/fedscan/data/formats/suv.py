"""PET's standardised uptake value, by body weight."""

from pydicom import Dataset
from pydicom.valuerep import DT, TM

_PHILIPS_FACTOR = (0x7053, 0x1000)
_DAY_SECONDS = 86_400


def suv_factor(dataset: Dataset) -> float | None:
    """What turns rescaled values into SUV. None if the file does not say enough."""
    try:
        match dataset.Units:
            case "GML":
                return 1
            case "CNTS":
                return float(dataset[_PHILIPS_FACTOR].value) or None
            case "BQML":
                drug = dataset.RadiopharmaceuticalInformationSequence[0]
                half_lives = _seconds_of_decay(dataset, drug) / float(drug.RadionuclideHalfLife)
                return float(dataset.PatientWeight) * 1000 * 2**half_lives / float(drug.RadionuclideTotalDose) or None
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError):
        pass
    return None


def _seconds_of_decay(dataset: Dataset, drug: Dataset) -> float:
    """From the injection to the moment that the pixels are corrected to."""
    if dataset.DecayCorrection == "ADMIN":
        return 0
    injected = TM(drug.get("RadiopharmaceuticalStartTime") or "") or DT(drug.RadiopharmaceuticalStartDateTime)
    # A series that was processed later bears the later time, and its scan cannot have begun after its acquisition.
    names = ("SeriesTime", "AcquisitionTime") if dataset.DecayCorrection == "START" else ("AcquisitionTime",)
    moments = [TM(dataset.get(name)) for name in names if dataset.get(name)]
    return min((_seconds(moment) - _seconds(injected)) % _DAY_SECONDS for moment in moments)


def _seconds(moment: TM | DT) -> float:
    return 3600 * moment.hour + 60 * moment.minute + moment.second
