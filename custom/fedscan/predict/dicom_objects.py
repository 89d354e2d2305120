"""DICOM results, through highdicom: a SEG of the masks, and a TID 1500 report of the class and the boxes."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from highdicom import seg, sr
from pydicom import Dataset
from pydicom.pixels import pack_bits
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage
from pydicom.valuerep import DA, TM

from fedscan import __version__
from fedscan.artifacts.model import ModelCard
from fedscan.config.target import LESION
from fedscan.data.formats.dicom import frames_in, of_frame, plane_of, read_dataset
from fedscan.data.regions import Box, Mask, lesion_boxes

# The standard lets these be empty but not absent, and anonymisers remove them.
_COPIED = ("PatientID", "PatientName", "AccessionNumber", "StudyID")
_MOMENTS = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM}
_SAME_SCAN = ("SeriesInstanceUID", "FrameOfReferenceUID", "Rows", "Columns")
_GEOMETRY = ("ImageOrientationPatient", "PixelSpacing")
_LONGEST_LABEL = 64
_LESION = codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion
TISSUE = codes.SCT.Tissue, codes.SCT.Tissue  # A name does not say whether it is an organ's or a lesion's.
_DEVICE: dict[str, Any] = {
    "manufacturer": "fedscan",
    "manufacturer_model_name": "fedscan",
    "software_versions": __version__,
}


def scans_among(files: Sequence[Path]) -> list[dict[Path, Dataset]]:
    """Slices of one volume go together, as viewers expect. Any other image stands alone."""
    scans: dict[object, dict[Path, Dataset]] = defaultdict(dict)
    for file in files:
        dataset = read_dataset(file, header_only=True)
        is_slice = "ImagePositionPatient" in dataset and len(frames_in(dataset)) == 1 and _is_placed(dataset)
        key = str([dataset.get(name) for name in _SAME_SCAN]) if is_slice else file
        scans[key, _geometry(dataset) if is_slice else ()][file] = dataset
    grouped = []
    for scan in scans.values():
        has_repeats = len({str(dataset.get("ImagePositionPatient")) for dataset in scan.values()}) < len(scan)
        grouped += [{file: dataset} for file, dataset in scan.items()] if has_repeats else [scan]
    return grouped


def results_for(sources: Sequence[Dataset], masks: Mask, card: ModelCard) -> dict[str, Dataset]:
    """`masks` is frames, rows, columns and classes. Only a model of lesions has findings to report."""
    marks_lesions = tuple(card.classes) == (LESION,)
    with warnings.catch_warnings(action="ignore"):  # They quote patients' names.
        for source in sources:
            make_acceptable(source)
            source.update({sources[0][name].tag: sources[0][name] for name in _GEOMETRY if name in source})
        segments = [
            describe_segment(number, name, _LESION if marks_lesions else TISSUE, card.name, card.fedscan)
            for number, name in enumerate(card.classes, start=1)
        ]
        if _is_placed(sources[0]):
            results = {"seg": segmentation_of(sources, masks, segments, omit_empty_frames=bool(masks.any()))}
        else:
            results = {"seg": _unplaced(sources[0], masks, segments)}
        return results | ({"sr": _report(sources, masks[..., 0], card)} if marks_lesions else {})


def make_acceptable(source: Dataset) -> None:
    """Mends, in memory, what scanners and anonymisers write and highdicom refuses to copy."""
    source.decode()
    source.SpecificCharacterSet = "ISO_IR 192"
    for name in _COPIED:
        source.setdefault(name, "")
    source.PatientSex = source.PatientSex if source.get("PatientSex") in ("M", "F", "O") else ""
    for name, parse in _MOMENTS.items():
        try:
            setattr(source, name, str(parse(str(source.get(name) or "").replace(":", "")) or ""))
        except ValueError:
            setattr(source, name, "")
    if _is_placed(source):
        source.SliceThickness = source.get("SliceThickness") or 1
    else:
        for name in ("FrameOfReferenceUID", "PixelSpacing"):  # A SEG may give these only with a place and a thickness.
            source.pop(name, None)


def describe_segment(number: int, name: str, kind: tuple[Code, Code], algorithm: str, version: str) -> Dataset:
    """`kind` is its category and its type."""
    return seg.SegmentDescription(
        segment_number=number,
        segment_label=name.replace("\\", "/").encode()[:_LONGEST_LABEL].decode(errors="ignore"),
        segmented_property_category=kind[0],
        segmented_property_type=kind[1],
        algorithm_type=seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            algorithm, codes.DCM.ArtificialIntelligence, version
        ),
    )


def segmentation_of(
    sources: Sequence[Dataset], masks: Mask, segments: Sequence[Any], *, omit_empty_frames: bool = False
) -> Dataset:
    return seg.Segmentation(
        source_images=sources,
        pixel_array=masks,
        segmentation_type=seg.SegmentationTypeValues.BINARY,
        segment_descriptions=segments,
        omit_empty_frames=omit_empty_frames,
        device_serial_number="0",
        content_label="SEGMENTATION",
        **_identity(9001, "outlines"),
        **_DEVICE,
    )


def _is_placed(source: Dataset) -> bool:
    has_spacing = of_frame(source, 0, "PixelMeasuresSequence").get("PixelSpacing")
    return bool(source.get("FrameOfReferenceUID") and has_spacing) and plane_of(source, 0) is not None


def _geometry(source: Dataset) -> tuple[float, ...]:
    """Rounded, since scanners compute it anew for each slice."""
    return tuple(round(float(value), 4) for name in _GEOMETRY for value in source[name].value)


def _unplaced(image: Dataset, masks: Mask, segments: Sequence[Dataset]) -> Dataset:
    """highdicom writes just one frame a segment for an image with no place in the patient, so this repeats those."""
    still = copy.deepcopy(image)
    still.SOPClassUID = SecondaryCaptureImageStorage
    still.pop("NumberOfFrames", None)
    result = segmentation_of([still], masks[:1], segments)
    result.PatientOrientation = image.get("PatientOrientation", "")
    for element in result.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = image.SOPClassUID
    if len(masks) > 1:
        frames = [copy.deepcopy(pattern) for pattern in result.PerFrameFunctionalGroupsSequence for _ in masks]
        for index, frame in enumerate(frames):
            frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = index % len(masks) + 1
        result.PerFrameFunctionalGroupsSequence, result.NumberOfFrames = frames, len(frames)
        result.PixelData = pack_bits(np.moveaxis(masks, 3, 0).astype(np.uint8))
        if len(segments) > 1:
            result.SegmentsOverlap = "UNDEFINED"
    return result


def _report(sources: Sequence[Dataset], masks: Mask, card: ModelCard) -> Dataset:
    groups: list[Any] = []
    for index, mask in enumerate(masks):
        source, frames = (sources[index], None) if len(sources) == len(masks) else (sources[0], [index + 1])
        reference, boxes = (source.SOPClassUID, source.SOPInstanceUID, frames), lesion_boxes(mask)
        finding = sr.QualitativeEvaluation(codes.DCM.Finding, codes.SCT.Lesion if boxes else codes.SCT.Normal)
        image = sr.SourceImageForMeasurementGroup(*reference)
        tracking = sr.TrackingIdentifier(identifier=f"image {index + 1}")
        groups.append(
            sr.MeasurementsAndQualitativeEvaluations(tracking, qualitative_evaluations=[finding], source_images=[image])
        )
        for number, box in enumerate(boxes, start=1):
            region = sr.ImageRegion("POLYLINE", _corners(box), sr.SourceImageForRegion(*reference))
            tracking = sr.TrackingIdentifier(identifier=f"image {index + 1}, lesion {number}")
            groups.append(
                sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracking, region, finding_type=codes.SCT.Lesion)
            )
    device = sr.DeviceObserverIdentifyingAttributes(highdicom.UID(), name=card.name, model_name="fedscan")
    context = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
    content = sr.MeasurementReport(
        context, codes.SCT.ImagingProcedure, groups, title=codes.DCM.ImagingMeasurementReport
    )
    return sr.ComprehensiveSR(
        evidence=sources, content=content, is_complete=True, **_identity(9002, "findings"), **_DEVICE
    )


def _corners(box: Box) -> Any:
    return np.array([(box.x0, box.y0), (box.x1, box.y0), (box.x1, box.y1), (box.x0, box.y1), (box.x0, box.y0)], float)


def _identity(series_number: int, what: str) -> dict[str, Any]:
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": series_number,
        "series_description": f"fedscan {what}, for research only",
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
    }
