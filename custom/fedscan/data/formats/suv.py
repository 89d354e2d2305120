"""PET's standardised uptake value, by body weight, after QIBA's vendor-neutral pseudo-code."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

from pydicom import Dataset
from pydicom.valuerep import DA, DT, TM

_PHILIPS_TO_SUV, _PHILIPS_TO_BQML = (0x7053, 0x1000), (0x7053, 0x1009)
_UNITS = {"Bq/ml": "BQML", "{SUVbw}g/ml": "GML", "g/ml{SUVbw}": "GML"}
_INCOMPLETE = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError, ZeroDivisionError)

# Beyond these, a number was typed in the wrong unit or a date was anonymised.
_LEAST_DOSE_BQ, _MOST_WEIGHT_KG, _MOST_HALF_LIVES = 1e5, 700, 12
_LATEST_INJECTION = timedelta(hours=1)  # A dynamic scan starts before its injection.
_SAME_DAY_HALF_LIFE = timedelta(hours=12)  # A tracer that lasts longer may have been given days before.


def suv_factor(dataset: Dataset, start: datetime | None = None, mapped_unit: str = "") -> float | None:
    """What turns values into SUV. None if the file does not say enough, or says what cannot be.

    `start` is the whole series' `scan_start`. `mapped_unit` is that of an enhanced image's real-world mapping.
    """
    corrections = dataset.get("CorrectedImage")
    if (corrections and "ATTN" not in corrections) or dataset.get("AttenuationCorrected") == "NO":
        return None
    with suppress(*_INCOMPLETE):
        match _UNITS.get(mapped_unit) or dataset.Units:
            case "GML":
                return 1 if dataset.get("SUVType") in (None, "", "BW") else None
            case "CNTS" if _PHILIPS_TO_SUV in dataset and float(dataset[_PHILIPS_TO_SUV].value):
                return float(dataset[_PHILIPS_TO_SUV].value)
            case "CNTS":
                return float(dataset[_PHILIPS_TO_BQML].value) * _per_becquerel(dataset, start) or None
            case "BQML":
                return _per_becquerel(dataset, start)
    return None


def scan_start(slices: Iterable[Dataset]) -> datetime | None:
    """A series that was processed later bears the later time, and cannot have begun after its first acquisition."""
    with suppress(*_INCOMPLETE):
        moments = [moment for item in slices for kind in ("Acquisition", "Series") if (moment := _moment(item, kind))]
        return min(moments)
    return None


def is_reprocessed(dataset: Dataset) -> bool:
    with suppress(*_INCOMPLETE):
        return scan_start([dataset]) != _moment(dataset, "Series")
    return False


def _per_becquerel(dataset: Dataset, start: datetime | None) -> float:
    drug = dataset.RadiopharmaceuticalInformationSequence[0]
    weight, dose = float(dataset.PatientWeight), float(drug.RadionuclideTotalDose)
    if "DecayCorrected" in dataset and dose < _LEAST_DOSE_BQ:  # Enhanced PET gives it in MBq.
        dose *= 1e6
    if not (0 < weight < _MOST_WEIGHT_KG and dose >= _LEAST_DOSE_BQ):
        raise ValueError("the weight or the dose is in another unit")
    if dataset.get("DecayCorrection") == "ADMIN":
        return weight * 1000 / dose
    half_life = timedelta(seconds=float(drug.RadionuclideHalfLife))
    return weight * 1000 / dose * 2 ** (_decay(dataset, drug, _corrected_to(dataset, start), half_life) / half_life)


def _corrected_to(dataset: Dataset, start: datetime | None) -> datetime:
    """The moment whose activity the pixels give."""
    if dataset.get("DecayCorrected") == "YES":
        return _local(dataset, dataset.DecayCorrectionDateTime)
    if dataset.DecayCorrection == "START" and (start := start or scan_start([dataset])):
        return start
    if dataset.DecayCorrection == "NONE" and (acquired := _moment(dataset, "Acquisition")):
        return acquired + timedelta(milliseconds=float(dataset.get("ActualFrameDuration") or 0)) / 2
    raise ValueError("it gives no time")


def _decay(dataset: Dataset, drug: Dataset, until: datetime, half_life: timedelta) -> timedelta:
    dated, clock = drug.get("RadiopharmaceuticalStartDateTime"), drug.get("RadiopharmaceuticalStartTime")
    spans = [until - _local(dataset, dated)] if dated else []
    if half_life < _SAME_DAY_HALF_LIFE:
        injected = datetime.combine(until, TM(clock) if clock else _local(dataset, dated).time())
        by_clock = (until - injected + _LATEST_INJECTION) % timedelta(days=1) - _LATEST_INJECTION
        is_zone_unknown = dated and DT(dated).tzinfo and not dataset.get("TimezoneOffsetFromUTC")
        spans.insert(0 if is_zone_unknown else 1, by_clock)
    for span in spans:
        if -_LATEST_INJECTION <= span <= _MOST_HALF_LIVES * half_life:
            return span
    raise ValueError("the injection's time does not fit the scan's")


def _moment(dataset: Dataset, kind: str) -> datetime | None:
    if not (time := dataset.get(f"{kind}Time")):
        return None
    day = dataset.get(f"{kind}Date") or dataset.get("SeriesDate") or dataset.get("AcquisitionDate")
    return datetime.combine(DA(day) if day else date(2000, 1, 1), TM(time))


def _local(dataset: Dataset, text: str) -> datetime:
    """By the scanner's clock."""
    parsed, offset = DT(text), dataset.get("TimezoneOffsetFromUTC")
    moment = datetime.combine(parsed.date(), parsed.timetz())
    if moment.tzinfo and offset:
        moment = moment.astimezone(datetime.strptime(offset, "%z").tzinfo)
    return moment.replace(tzinfo=None)
