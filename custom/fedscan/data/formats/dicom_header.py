"""What a layout needs to know about a DICOM file without decoding it."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "none", "removed", "unknown"}
_MASK_MODALITIES = ("SEG", "RTSTRUCT")
_FLAT_MODALITIES = {"CR", "DX", "IO", "MG", "PX", "RF", "RG", "RTIMAGE", "US", "XA"}  # Even where they give a position.
_DOSE_SCREEN = re.compile(r"dose[ _](report|info|record|summary|sheet)|patient protocol", re.IGNORECASE)
_SAME_DIRECTION = 1e-2  # In direction cosines, which scanners round differently from slice to slice.
_FEWEST_SLICES = 3

Series = tuple[Path, ...]  # In slice order.


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    is_image: bool = True
    modality: str = ""
    patient: str = ""
    accession: str = ""
    study: str = ""
    series: str = ""
    instance: str = ""
    space: str = ""  # The frame of reference.
    shape: tuple[int, int] = (0, 0)
    frames: int = 1
    position_mm: tuple[float, ...] = ()
    directions: tuple[float, ...] = ()  # Of a row, then of a column.
    is_localizer: bool = False
    unfit: str = ""  # Why it is no picture of a patient to learn from.
    marks: frozenset[str] = frozenset()  # For a SEG or an RTSTRUCT, the series and instances that it refers to.

    @property
    def z_mm(self) -> float | None:
        return self.position_mm[2] if self.position_mm else None

    @property
    def is_series_mask(self) -> bool:
        return self.modality in _MASK_MODALITIES

    @property
    def is_slice(self) -> bool:
        """One plane of a series, with a known place in the patient."""
        is_placed = bool(self.series and self.position_mm and self.directions) and self.frames == 1
        return self.is_image and is_placed and not self.is_localizer and self.modality not in _FLAT_MODALITIES


def read_header(path: Path) -> Header:
    from fedscan.data.formats.dicom import read_dataset  # pydicom loads only when DICOM turns up.

    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_dataset(path, header_only=True)
            kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
            modality = str(dataset.get("Modality") or "")
            return Header(
                # A cut image may have lost its rows, and must still turn up as a finding.
                is_image=modality not in _MASK_MODALITIES and ("Rows" in dataset or not kind or "Image" in kind.name),
                modality=modality,
                patient=_patient_of(dataset),
                accession=str(dataset.get("AccessionNumber") or ""),
                study=str(dataset.get("StudyInstanceUID") or ""),
                series=str(dataset.get("SeriesInstanceUID") or ""),
                instance=str(dataset.get("SOPInstanceUID") or ""),
                space=_space_of(dataset),
                shape=(int(dataset.get("Rows") or 0), int(dataset.get("Columns") or 0)),
                frames=int(dataset.get("NumberOfFrames") or 1),
                position_mm=_numbers(dataset.get("ImagePositionPatient"), 3),
                directions=_numbers(dataset.get("ImageOrientationPatient"), 6),
                is_localizer="LOCALIZER" in (dataset.get("ImageType") or ()),
                unfit=_unfit(dataset, kind, modality),
                marks=_references(dataset, modality),
            )
    except Exception:  # Reading it as an image then says what is wrong.
        return Header()


def stack_slices(headers: Mapping[Path, Header]) -> list[Series]:
    """The volumes that these files make: slices of one series, size and orientation, at several positions."""
    by_series: dict[object, list[list[Path]]] = defaultdict(list)
    for file, header in headers.items():
        if header.is_slice:
            stacks = by_series[header.patient, header.series, header.shape]
            if stack := next((stack for stack in stacks if _are_parallel(header, headers[stack[0]])), None):
                stack.append(file)
            else:
                stacks.append([file])
    volumes = []
    for stack in (stack for stacks in by_series.values() for stack in stacks):
        directions = headers[stack[0]].directions
        heights_mm = np.array([headers[file].position_mm for file in stack]) @ np.cross(directions[:3], directions[3:])
        if len(set(heights_mm.round(3))) >= _FEWEST_SLICES:
            volumes.append(tuple(file for _, file in sorted(zip(heights_mm, stack, strict=True))))
    return volumes


def _unfit(dataset: Any, kind: Any, modality: str) -> str:
    if modality == "RTDOSE":
        return "is a dose grid"
    if dataset.get("PresentationIntentType") == "FOR PROCESSING" or (kind and "For Processing" in kind.name):
        return "is a raw image, for processing"
    is_screen = "SCREEN SAVE" in (dataset.get("ImageType") or ()) and modality in ("CT", "MR", "NM", "PT")
    is_report = _DOSE_SCREEN.search(str(dataset.get("SeriesDescription") or ""))
    return "is a dose report or another saved screen" if is_screen or is_report else ""


def _are_parallel(one: Header, other: Header) -> bool:
    return all(abs(a - b) < _SAME_DIRECTION for a, b in zip(one.directions, other.directions, strict=True))


def _numbers(values: Any, count: int) -> tuple[float, ...]:
    """Empty if the attribute is missing or damaged, which need not cost the rest of the header."""
    try:
        return tuple(map(float, values)) if len(values) == count else ()
    except TypeError, ValueError:
        return ()


def _space_of(dataset: Any) -> str:
    sources = (dataset, *dataset.get("ReferencedFrameOfReferenceSequence", ()))
    return next((str(uid) for source in sources if (uid := source.get("FrameOfReferenceUID"))), "")


def _references(dataset: Any, modality: str) -> frozenset[str]:
    # Walking all of an RTSTRUCT would parse every point of its contours.
    parts = {"SEG": [dataset], "RTSTRUCT": dataset.get("ReferencedFrameOfReferenceSequence", ())}.get(modality, ())
    keywords = ("SeriesInstanceUID", "ReferencedSOPInstanceUID")
    return frozenset(str(item.value) for part in parts for item in part.iterall() if item.keyword in keywords)


def _patient_of(dataset: Any) -> str:
    """An anonymiser's placeholder would make everyone one patient, so the study stands in for it."""
    patient = str(dataset.get("PatientID") or "").strip()
    return str(dataset.get("StudyInstanceUID") or "") if patient.lower() in _PLACEHOLDER_IDS else patient
