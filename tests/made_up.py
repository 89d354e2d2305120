"""Writes small made-up images and DICOM files."""

import itertools

import highdicom
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from fedscan import api
from fedscan.config.cohort import Cohort
from fedscan.config.site import Dataset as Site
from fedscan.data.masks import read_case
from fedscan.layouts import index_dataset

SHAPE = (40, 56)


def texture(seed, shape=SHAPE, peak=255):
    """Unlike that of any other seed."""
    noise = np.random.default_rng(seed).random(shape)
    return (noise * peak).astype(np.uint8 if peak <= 255 else np.uint16)


def lesion(x0=10, y0=5, x1=30, y1=15, shape=SHAPE):
    mask = np.zeros(shape, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def write(path, content=None, **options):
    """Text, an array as an image, or by default an image of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(texture(list(str(path).encode()[-60:])) if content is None else content).save(path, **options)
    return path


def write_dicom(path, pixels=None, *, z=None, photometric="MONOCHROME2", bits=None, **attributes):
    pixels = texture(list(str(path).encode()[-90:]), peak=4000) if pixels is None else pixels
    dataset = Dataset()
    dataset.update(
        {
            "SOPClassUID": uid.SecondaryCaptureImageStorage if z is None else uid.CTImageStorage,
            "StudyInstanceUID": uid.generate_uid(entropy_srcs=[str(attributes.get("PatientID"))]),
            "SeriesInstanceUID": uid.generate_uid(),
            "Modality": "OT" if z is None else "CT",
            "PatientID": "P1",
            "PatientName": "Synthetic^Phantom",
            **dict.fromkeys(
                ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""
            ),
        }
    )
    if z is not None:
        dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [-20, -10, z], [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing, dataset.SliceThickness, dataset.FrameOfReferenceUID = [0.5, 0.7], 2, "1.2.3.9"
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def write_scan(folder, slices=4, **attributes):
    """File names run against the slices' order."""
    series = uid.generate_uid()
    paths = [folder / f"{slices - index}.dcm" for index in range(slices)]
    return [write_dicom(path, z=2.0 * z, SeriesInstanceUID=series, **attributes) for z, path in enumerate(paths)]


def segmentation_of(sources, masks, categories=(codes.SCT.MorphologicallyAbnormalStructure,)):
    segments = [
        highdicom.seg.SegmentDescription(number, "part", category, codes.SCT.Lesion, "MANUAL")
        for number, category in enumerate(categories, start=1)
    ]
    return highdicom.seg.Segmentation(
        sources, masks, "BINARY", segments, uid.generate_uid(), 2, uid.generate_uid(), 1, *"mm11"
    )


def checked(folder, layout, **options):
    """The cases by stem, once the layout is recognised and its manifest gives the same cases and masks."""
    manifest = folder.parent / f"{folder.name}-manifest.csv"
    result = api.check(folder, manifest=manifest, **options)
    assert result.layout == layout
    again = api.check(manifest, **options).cases
    assert [(c.image, c.frame, c.label, c.patient, c.split) for c in again] == [
        (c.image, c.frame, c.label, c.patient, c.split) for c in result.cases
    ]
    assert all(
        np.array_equal(mask_of(first), mask_of(second)) for first, second in zip(result.cases, again, strict=True)
    )
    return result


def pin(data):
    """As a run does when it begins to train."""
    index_dataset(Site(path=data), Cohort()).pin()


def answer(folder, *lines):
    write(folder / "fedscan-answers.yaml", "\n".join(lines))


def by_stem(result):
    return {case.image.stem: case for case in result.cases}


def causes(result):
    return sorted((issue.file.name, issue.cause) for issue in result.findings if issue.left_out)


def mask_of(case):
    return read_case(case)[1]


def write_gallbladder(root):
    """UIdataGB's folders and names. Each class is bright in a band of its own."""
    classes = [
        *("Gallstones", "Abdomen and retroperitoneum", "cholecystitis", "Membranous and gangrenous cholecystitis"),
        *("Perforation", "Polyps and cholesterol crystals", "Adenomyomatosis", "Carcinoma"),
        "Various causes of gallbladder wall thickening",
    ]
    random = np.random.default_rng(0)
    for number, name in enumerate(classes):
        (folder := root / f"{number + 1}{name}").mkdir(parents=True)
        for patient, frame in np.ndindex(10, 2):
            pixels = random.integers(120, size=(36, 48, 1), dtype=np.uint8).repeat(3, axis=2)
            pixels[: 4 * number + 2] += 120
            Image.fromarray(pixels).save(folder / f"{'abcdefghi'[number]}{patient} ({frame + 1}).jpg")
    return root


def write_breakhis(root):
    """BreakHis's folders and names. The classes have one brightness and different hues."""
    random = np.random.default_rng(0)
    for kind, folder, tint in (
        ("B_F", "benign/SOB/fibroadenoma", (90, 0, 0)),
        ("M_DC", "malignant/SOB/ductal_carcinoma", (0, 27, 97)),
    ):
        for slide, zoom in itertools.product(range(8), (40, 100, 200, 400)):
            name = f"14-{len(kind)}00{slide}AB"
            path = root / "BreaKHis_v1/histology_slides/breast" / folder / f"SOB_{kind}_{name}" / f"{zoom}X"
            path.mkdir(parents=True)
            pixels = random.integers(150, size=(46, 70, 3)) + tint
            Image.fromarray(pixels.astype(np.uint8)).save(path / f"SOB_{kind}-{name}-{zoom}-001.png")
    return root
