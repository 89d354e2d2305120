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
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import pack_bits
from pydicom.sr.codedict import codes
from pydicom.uid import SecondaryCaptureImageStorage

from fedscan import __version__
from fedscan.artifacts.model import ModelCard
from fedscan.data.formats.dicom import plane_of, read_dataset
from fedscan.data.regions import Box, Mask, lesion_boxes

# The standard lets these be empty but not absent, and anonymisers remove them.
_COPIED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)
_GEOMETRY = ("SeriesInstanceUID", "FrameOfReferenceUID", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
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
        is_slice = "NumberOfFrames" not in dataset and _is_placed(dataset)
        scans[str([dataset.get(name) for name in _GEOMETRY]) if is_slice else file][file] = dataset
    grouped = []
    for scan in scans.values():
        has_repeats = len({str(dataset.get("ImagePositionPatient")) for dataset in scan.values()}) < len(scan)
        grouped += [{file: dataset} for file, dataset in scan.items()] if has_repeats else [scan]
    return grouped


def results_for(sources: Sequence[Dataset], mask_files: Sequence[Path], card: ModelCard) -> dict[str, Dataset]:
    masks = np.stack([np.asarray(Image.open(file)) > 0 for file in mask_files])
    for source in sources:
        for name in _COPIED:
            source.setdefault(name, "")
        if _is_placed(source):
            source.SliceThickness = source.get("SliceThickness") or 1
        else:
            source.pop("PixelSpacing", None)  # A SEG may give it only with a thickness.
    with warnings.catch_warnings(action="ignore"):  # They quote patients' names.
        is_clip = len(masks) > 1 and not _is_placed(sources[0])
        segmentation = _clip_segmentation(sources[0], masks, card) if is_clip else _segmentation(sources, masks, card)
        if not _is_placed(sources[0]):
            segmentation.PatientOrientation = sources[0].get("PatientOrientation", "")
        return {"seg": segmentation, "sr": _report(sources, masks, card)}


def _is_placed(source: Dataset) -> bool:
    return "FrameOfReferenceUID" in source and plane_of(source, 0) is not None


def _clip_segmentation(clip: Dataset, masks: Mask, card: ModelCard) -> Dataset:
    """highdicom writes just one frame for an image with no place in the patient, so this repeats that frame."""
    still = copy.deepcopy(clip)
    still.SOPClassUID = SecondaryCaptureImageStorage
    del still.NumberOfFrames
    result = _segmentation([still], masks[:1], card)
    for element in result.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = clip.SOPClassUID
    frames = [copy.deepcopy(result.PerFrameFunctionalGroupsSequence[0]) for _ in masks]
    for number, frame in enumerate(frames, start=1):
        frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = number
    result.PerFrameFunctionalGroupsSequence, result.NumberOfFrames = frames, len(masks)
    result.PixelData = pack_bits(masks.view(np.uint8))
    return result


def _segmentation(sources: Sequence[Dataset], masks: Mask, card: ModelCard) -> Dataset:
    algorithm = highdicom.AlgorithmIdentificationSequence(
        card.study.name, codes.DCM.ArtificialIntelligence, card.fedscan
    )
    lesion = seg.SegmentDescription(
        segment_number=1,
        segment_label="lesion",
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Lesion,
        algorithm_type=seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=algorithm,
    )
    return seg.Segmentation(
        source_images=sources,
        pixel_array=masks,
        segmentation_type=seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[lesion],
        omit_empty_frames=bool(masks.any()),
        device_serial_number="0",
        content_label="LESIONS",
        **_identity(9001, "outlines"),
        **_DEVICE,
    )


def _report(sources: Sequence[Dataset], masks: Mask, card: ModelCard) -> Dataset:
    groups: list[Any] = []
    for index, mask in enumerate(masks):
        source, frames = (sources[index], None) if len(sources) == len(masks) else (sources[0], [index + 1])
        reference, boxes = (source.SOPClassUID, source.SOPInstanceUID, frames), lesion_boxes(mask)
        finding = sr.QualitativeEvaluation(codes.DCM.DataIssue, codes.SCT.Lesion if boxes else codes.SCT.Normal)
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
    device = sr.DeviceObserverIdentifyingAttributes(highdicom.UID(), name=card.study.name, model_name="fedscan")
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
