import numpy as np
import pytest
import SimpleITK

from fedscan.data.case import Case, UnusableFile
from fedscan.data.formats.suv import suv_factor
from fedscan.data.images import read_image
from fedscan.data.volumes import Grid, is_volume_file
from tests.made_up import write_dicom
from tests.made_up_volumes import OBLIQUE, SIZE, TILTED, TO_RAS, item, read, save_enhanced, save_series, voxels

SUV = 2.429e-4  # Of `pet` below.


def pet(drug=None, **changes):
    given = {"RadiopharmaceuticalStartTime": "103500", "RadionuclideTotalDose": 388777472, "RadionuclideHalfLife": 6588}
    return {
        **{"Modality": "PT", "Units": "BQML", "DecayCorrection": "START", "PatientWeight": 71},
        **{"SeriesDate": "20000907", "SeriesTime": "112011", "AcquisitionDate": "20000907"},
        **{"AcquisitionTime": "112011", "RadiopharmaceuticalInformationSequence": [item(**given | (drug or {}))]},
        **changes,
    }


def test_an_oblique_series_is_assembled_as_itk_assembles_it(tmp_path):
    series = save_series(tmp_path, voxels(), RescaleSlope=lambda z: z + 1, RescaleIntercept=7000)
    volume = read(*sorted(series))
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)), SimpleITK.sitkInt32)
    assert volume.channels[0].dtype == np.int16
    assert np.array_equal(volume.channels[0], SimpleITK.GetArrayFromImage(image).T)
    for index in ((0, 0, 0), (12, 8, 6), (3, 0, 5)):
        assert (TO_RAS @ volume.grid.affine @ (*index, 1))[:3] == pytest.approx(
            image.TransformIndexToPhysicalPoint(index), abs=1e-3
        )
    assert volume.slices == tuple((path, 0) for path in series) and (volume.modality, volume.caveats) == ("CT", ())
    assert not is_volume_file(next(iter(series)))


def test_enhanced_frames_are_ordered_by_position(tmp_path):
    series, order = save_series(tmp_path, abs(voxels()), RescaleSlope=lambda z: z / 4 + 1), [3, 0, 6, 1, 5, 2, 4]
    save_enhanced(path := tmp_path / "enhanced.dcm", series, order)
    volume = read(path)
    assert is_volume_file(path) and volume.grid.matches(Grid(SIZE, OBLIQUE))
    assert np.array_equal(volume.channels[0], abs(voxels()) * (np.arange(7) / 4 + 1))
    assert [frame for _, frame in volume.slices] == np.argsort(order).tolist()
    save_enhanced(path, series, [0, 0, 0])
    assert not is_volume_file(path)


def test_ct_padding_is_clamped_and_only_uncalibrated_images_are_inverted(tmp_path):
    values = voxels() * 10
    ct = read(*save_series(tmp_path / "ct", values, photometric="MONOCHROME1"))
    mr = read(*save_series(tmp_path / "mr", values, photometric="MONOCHROME1", Modality="MR"))
    assert np.array_equal(ct.channels[0], np.maximum(values, -1024))
    assert np.array_equal(mr.channels[0], int(values.min()) + int(values.max()) - values.astype(int))


def test_a_colour_series_gives_three_channels(tmp_path):
    rgb = voxels(size=(*SIZE, 3)).astype(np.uint8)
    assert np.array_equal(np.stack(read(*save_series(tmp_path, rgb, photometric="RGB")).channels, axis=-1), rgb)


def test_an_exact_duplicate_is_dropped(tmp_path):
    at = [0, 1, 2, 2, 3, 4, 5, 6]
    volume = read(*save_series(tmp_path, voxels()[..., at], at=at))
    assert np.array_equal(volume.channels[0], voxels()) and volume.caveats == ("repeated slices were dropped",)


@pytest.mark.parametrize("at", [[0, 1, 2, 4, 5, 6], [0, 1, 2, 3.3, 4, 5, 6], [0, 1, 2, 5, 6]])
def test_a_small_gap_is_interpolated(tmp_path, at):
    series = save_series(tmp_path, (np.ones((13, 9, 1)) * at * 100).round().astype(np.int16), at=at)
    volume = read(*series)
    assert volume.grid.matches(Grid(SIZE, OBLIQUE)) and "interpolated" in volume.caveats[0]
    assert volume.channels[0].dtype == np.int16 and volume.channels[0][0, 0].tolist() == list(range(0, 700, 100))
    heights = dict(zip(series, at, strict=True))
    assert all(abs(heights[path] - z) == min(abs(np.subtract(at, z))) for z, (path, _) in enumerate(volume.slices))


def test_a_tilted_gantry_gives_a_sheared_grid(tmp_path):
    volume = read(*save_series(tmp_path, voxels(), TILTED))
    assert volume.grid.affine == pytest.approx(TILTED) and "tilted" in volume.caveats[0]
    assert volume.grid.voxel_ml == pytest.approx(0.0007) and np.array_equal(volume.channels[0], voxels())


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ({"at": [0, 1, 2, 3, 9, 10, 11]}, "too many slices missing"),
        ({"at": [0, 1, 2, 3, 5, 7, 9]}, "too many slices missing"),
        ({"at": [0, 0, 1, 1, 2, 2, 3]}, "several images at one position"),
        ({"PixelSpacing": lambda z: [0.5, 0.7 + (z == 3)]}, "mixes sizes or orientations"),
        ({"Rows": lambda z: 9 - (z == 3)}, "mixes sizes or orientations"),
        ({"ImageOrientationPatient": lambda z: [1, 0, 0, 0, int(z > 0), int(z == 0)]}, "mixes sizes or orientations"),
        ({"ImagePositionPatient": lambda z: [3 * (z == 3), 0, 2 * z]}, "shifted against each other"),
        ({"ImagePositionPatient": None}, "does not say where"),
    ],
)
def test_a_series_that_is_no_one_stack_is_refused(tmp_path, trouble, cause):
    with pytest.raises(UnusableFile, match=f"{cause}.*`slices: true`"):
        read(*save_series(tmp_path, voxels(), **trouble))


def test_a_damaged_slice_is_named(tmp_path):
    files = list(save_series(tmp_path, voxels()))
    files[4].write_bytes(files[4].read_bytes()[:-50])
    with pytest.raises(UnusableFile, match="cannot be read") as refusal:
        read(*files)
    assert refusal.value.issue.file == files[4]


def test_suv_decays_to_the_earliest_slice_of_a_reprocessed_series(tmp_path):
    late = pet(SeriesTime="150000", AcquisitionTime=lambda z: f"11{20 + 3 * z}11")
    assert read(*save_series(tmp_path, voxels(), **late)).channels[0] == pytest.approx(voxels() * SUV, rel=1e-3)


def test_pet_is_in_suv_throughout_or_not_at_all(tmp_path):
    volume = read(*save_series(tmp_path, voxels(), **pet(PatientWeight=lambda z: 71 if z else None)))
    assert np.array_equal(volume.channels[0], voxels()) and "not in SUV" in volume.caveats[0]


def test_enhanced_pet_is_in_suv(tmp_path):
    series = save_series(tmp_path, voxels(), RescaleSlope=2, **pet({"RadionuclideTotalDose": 388.777}))
    dataset = save_enhanced(tmp_path / "enhanced.dcm", series)
    del dataset.Units, dataset.DecayCorrection
    dataset.DecayCorrected, dataset.DecayCorrectionDateTime = "YES", "20000907112011"
    mapping = item(MeasurementUnitsCodeSequence=[item(CodeValue="Bq/ml")], RealWorldValueSlope=3.0)
    dataset.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence = [mapping]
    dataset.save_as(tmp_path / "enhanced.dcm")
    assert read(tmp_path / "enhanced.dcm").channels[0] == pytest.approx(voxels() * 3 * SUV, rel=1e-3)


@pytest.mark.parametrize(
    ("attributes", "factor"),
    [
        (pet(), SUV),
        (pet({"RadiopharmaceuticalStartTime": "112021"}), 1.824e-4),
        (pet({"RadiopharmaceuticalStartDateTime": "20000903103500", "RadionuclideHalfLife": 282276}), 4.296e-4),
        (pet({"RadionuclideHalfLife": 282276}), None),
        (pet(SeriesDate="20000908", SeriesTime="110000"), SUV),
        (pet({"RadiopharmaceuticalStartDateTime": "20000907093500+0000"}, TimezoneOffsetFromUTC="+0100"), SUV),
        (pet({"RadiopharmaceuticalStartDateTime": "20090101103500"}), SUV),
        (pet(DecayCorrection="NONE", ActualFrameDuration=600_000), SUV * 2 ** (300 / 6588)),
        (pet(DecayCorrection="ADMIN"), 1.826e-4),
        (pet(CorrectedImage=["DECY"]), None),
        (pet(Units="GML", SUVType="LBM"), None),
        (pet({"RadionuclideTotalDose": 388.8}), None),
        (pet(PatientWeight=71_000), None),
    ],
)
def test_suv_factor(attributes, factor):
    assert suv_factor(item(**attributes)) == (factor and pytest.approx(factor, rel=1e-3))


def test_philips_counts_become_suv():
    dataset = item(**pet(Units="CNTS"))
    dataset.add_new((0x7053, 0x1009), "DS", 2)
    assert suv_factor(dataset) == pytest.approx(2 * SUV, rel=1e-3)


def test_a_slice_is_shown_as_the_standard_says(tmp_path):
    def shown(**attributes):
        write_dicom(tmp_path / "a.dcm", np.array([[300, 1000, 4000]], np.uint16), **attributes)
        return read_image(Case.of(tmp_path / "a.dcm"))[0].tolist()

    table = item()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "OW", (np.arange(4096) // 16).astype("<u2").tobytes())
    assert shown(VOILUTSequence=[table]) == [18, 62, 250]
    assert shown(WindowCenter=1000, WindowWidth=1) == [0, 1, 1]
    assert shown(PresentationLUTShape="INVERSE") == [4000, 3300, 300]
