import nibabel
import numpy as np
import pytest

from fedscan.data.case import ImageRef
from fedscan.data.volumes import read_label_layers, read_volume, write_nifti


@pytest.mark.parametrize("patient", ["STS_002", "STS_003"])
@pytest.mark.parametrize("scan", ["CT", "MR_T1", "PET"])
def test_rtstructs_give_their_makers_masks(real_data, tmp_path, patient, scan):
    folder = real_data / "sarcoma-rtstruct" / patient / scan
    volume = read_volume([ImageRef(tuple((folder / "image").iterdir()))])
    (layer,) = read_label_layers(next((folder / "mask").iterdir()), volume)
    assert layer.names == {1: f"gtv_mass_{scan.lower()}"} and volume.caveats == ()
    write_nifti(tmp_path / "ours.nii.gz", layer.values, volume.grid)
    answer = real_data / f"answers/sarcoma/{patient}_{scan}_mask.nii.gz"
    ours, theirs = (nibabel.as_closest_canonical(nibabel.load(path)) for path in (tmp_path / "ours.nii.gz", answer))
    assert np.array_equal(ours.dataobj, theirs.dataobj)
    assert ours.affine == pytest.approx(theirs.affine, abs=2e-3)
    assert np.array_equal(next(read_label_layers(answer, volume)).values, layer.values)


def test_slicer_segments_have_names_and_layers(real_data):
    folder = real_data / "slicer-chest"
    volume = read_volume([ImageRef((folder / "CTChest4.nrrd",))])
    (plain,) = read_label_layers(folder / "Segmentation.seg.nrrd", volume)
    first, second = read_label_layers(folder / "SegmentationOverlapping.seg.nrrd", volume)
    assert len(plain.names) == 7 and first.names == plain.names and second.names == {1: "overlapping sphere"}
    assert first.values[second.values > 0].any()
    assert plain.names[5] == "right lung" and volume.grid.places(np.argwhere(plain.values == 5)).mean(axis=0)[0] > 30
    assert volume.channels[0].dtype == np.int16 and np.median(volume.channels[0][plain.values == 5]) < -700


def test_pet_is_in_suv(real_data):
    volume = read_volume([ImageRef(tuple((real_data / "pet").rglob("*.dcm")))])
    assert volume.grid.shape == (128, 128, 267) and volume.caveats == ()
    assert volume.channels[0].max() == pytest.approx(66.5, abs=0.05)


def test_every_hippocampus_label_is_read_as_nibabel_reads_it(real_data):
    for label in sorted((real_data / "hippocampus/labelsTr").glob("hippocampus*")):
        volume = read_volume([ImageRef((label.parents[1] / "imagesTr" / label.name,))])
        (layer,) = read_label_layers(label, volume)
        assert layer.values.dtype == np.uint8 and np.array_equal(layer.values, nibabel.load(label).dataobj)
