"""What a layout needs to know about a DICOM file without decoding it."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "none", "removed", "unknown"}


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
    z_mm: float | None = None
    is_localizer: bool = False
    marks: frozenset[str] = frozenset()  # For a SEG, the series and instances that it refers to.


def read_header(path: Path) -> Header:
    from fedscan.data.formats.dicom import read_dataset  # pydicom loads only when DICOM turns up.

    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = read_dataset(path, header_only=True)
            kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
            modality, position = str(dataset.get("Modality") or ""), dataset.get("ImagePositionPatient")
            references = ("SeriesInstanceUID", "ReferencedSOPInstanceUID")
            elements = dataset.iterall() if modality == "SEG" else ()
            return Header(
                # A cut image may have lost its rows, and must still turn up as a finding.
                is_image=modality != "SEG" and ("Rows" in dataset or not kind or "Image" in kind.name),
                modality=modality,
                patient=_patient_of(dataset),
                accession=str(dataset.get("AccessionNumber") or ""),
                study=str(dataset.get("StudyInstanceUID") or ""),
                series=str(dataset.get("SeriesInstanceUID") or ""),
                instance=str(dataset.get("SOPInstanceUID") or ""),
                space=str(dataset.get("FrameOfReferenceUID") or ""),
                z_mm=float(position[2]) if position else None,
                is_localizer="LOCALIZER" in (dataset.get("ImageType") or ()),
                marks=frozenset(str(element.value) for element in elements if element.keyword in references),
            )
    except Exception:  # Reading it as an image then says what is wrong.
        return Header()


def _patient_of(dataset: Any) -> str:
    """An anonymiser's placeholder would make everyone one patient, so the study stands in for it."""
    patient = str(dataset.get("PatientID") or "").strip()
    return str(dataset.get("StudyInstanceUID") or "") if patient.lower() in _PLACEHOLDER_IDS else patient
