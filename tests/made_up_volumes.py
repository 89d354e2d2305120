"""Writes small made-up volumes, DICOM series and their masks."""

import copy

import nibabel
import numpy as np
import SimpleITK
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

from fedscan.data.case import ImageRef
from fedscan.data.volumes import read_label_layers, read_volume
from tests.made_up import write_dicom

SIZE = (13, 9, 7)  # A slice's pixels do not fill whole bytes.
TO_RAS = np.diag([-1.0, -1, 1, 1])
AXIAL = np.array([[-0.7, 0, 0, 20], [0, -0.5, 0, 10], [0, 0, 2, -30], [0, 0, 0, 1]])
OBLIQUE = nibabel.affines.from_matvec(Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()) @ AXIAL
TILTED = AXIAL + np.outer([0, 0.6, 0, 0], [0, 0, 1, 0])


def voxels(seed=0, size=SIZE):
    return np.random.default_rng(seed).integers(-1000, 2000, size, np.int16)


def block(x=(2, 9), y=(1, 5), z=(2, 5), size=SIZE):
    mask = np.zeros(size, bool)
    mask[slice(*x), slice(*y), slice(*z)] = True
    return mask


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save_nifti(path, values, affine=OBLIQUE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values.view(np.uint8) if values.dtype == bool else values, affine), path)
    return path


def save_itk(path, values, affine=OBLIQUE, **fields):
    """A fourth axis becomes each voxel's components."""
    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(values.swapaxes(0, 2)), isVector=values.ndim == 4)
    lps, spacing = TO_RAS @ affine, nibabel.affines.voxel_sizes(affine)
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    SimpleITK.WriteImage(image, path)
    return path


def save_series(folder, values, affine=OBLIQUE, at=None, **attributes):
    """`at` gives each slice's Z. Names and instance numbers are shuffled. Returns each file's dataset, by position."""
    lps, spacing = TO_RAS @ affine, nibabel.affines.voxel_sizes(affine)
    common = {
        "SeriesInstanceUID": uid.generate_uid(),
        "ImageOrientationPatient": (lps[:3, :2] / spacing[:2]).T.ravel().round(7).tolist(),
        "PixelSpacing": spacing[1::-1].round(7).tolist(),
    }
    names, series = np.random.default_rng(0).permutation(values.shape[2]).tolist(), {}
    for index, z in enumerate(range(values.shape[2]) if at is None else at):
        own = {"ImagePositionPatient": (lps @ (0, 0, z, 1))[:3].round(4).tolist(), "InstanceNumber": names[index]}
        own |= {name: value(index) if callable(value) else value for name, value in attributes.items()}
        path, pixels = folder / f"{names[index]}.dcm", np.ascontiguousarray(values[:, :, index].swapaxes(0, 1))
        series[path] = write_dicom(path, pixels, z=0, **common | own)
    return series


def save_enhanced(path, series, order=None):
    """The same slices as one multi-frame file."""
    slices = [list(series.values())[index] for index in order or range(len(series))]
    dataset = copy.deepcopy(slices[0])
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.EnhancedCTImageStorage
    dataset.set_pixel_data(np.stack([image.pixel_array for image in slices]), "MONOCHROME2", 16)
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=dataset.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=dataset.PixelSpacing, SliceThickness=2)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=image.get("RescaleSlope", 1), RescaleIntercept=0)],
        )
        for image in slices
    ]
    for name in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "RescaleSlope"):
        dataset.pop(name, None)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def save_rtstruct(path, rois, affine=OBLIQUE, space="1.2.3.9"):
    """`rois` gives each name's contours as voxel indices. A single point is a marker."""
    dataset = item(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid.generate_uid(), Modality="RTSTRUCT")
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    for number, (name, contours) in enumerate(rois.items(), start=11):
        places = [nibabel.affines.apply_affine(TO_RAS @ affine, contour).round(3) for contour in contours]
        drawn = [
            item(ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT", ContourData=list(points.flat))
            for points in places
        ]
        roi = item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=space)
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.insert(0, item(ReferencedROINumber=number, ContourSequence=drawn))
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def read(*files):
    return read_volume([ImageRef(files)])


def masks_in(path, volume):
    layers = read_label_layers(path, volume)
    return {name: layer.values == value for layer in layers for value, name in layer.names.items()}


def labels_in(path, volume):
    (layer,) = read_label_layers(path, volume)
    return layer.values
