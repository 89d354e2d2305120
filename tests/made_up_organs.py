"""Writes small made-up datasets of several structures: a bright ball, and a dark box beside it."""

import json

import nibabel
import numpy as np
from nibabel import orientations
from PIL import Image

NUMBERS = {"ball": 2, "box": 5}
SPACING = (1.5, 1.5, 2.0)


def organs(seed, shape=(20, 22, 16), present=tuple(NUMBERS)):
    """An image, and its label map."""
    random = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(shape), 0, -1) / shape
    centres = [np.array([across, *random.uniform(0.35, 0.65, len(shape) - 1)]) for across in (0.3, 0.72)]
    labels = np.zeros(shape, np.uint8)
    labels[(np.linalg.norm(places - centres[0], axis=-1) < 0.22) * ("ball" in present)] = NUMBERS["ball"]
    labels[(np.abs(places - centres[1]).max(axis=-1) < 0.17) * ("box" in present)] = NUMBERS["box"]
    image = 120 + random.normal(0, 12, shape) + 80 * (labels == NUMBERS["ball"]) - 80 * (labels == NUMBERS["box"])
    return image.astype(np.int16), labels


def write_volume(path, values, axes="RAS", spacing=SPACING):
    """The values are along R, A and S. The file holds the same volume, stored along other axes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    turn = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), orientations.axcodes2ornt(axes))
    nibabel.Nifti1Image(values, np.diag([*spacing, 1])).as_reoriented(turn).to_filename(path)
    return path


def read_volume_in_ras(path):
    return np.asarray(nibabel.as_closest_canonical(nibabel.load(path)).dataobj)


def write_organs(
    root, seeds, *, axes="RAS", channels=("t1",), labels=None, present=tuple(NUMBERS), drawn=None, **extra
):
    """In nnU-Net v2's layout. Structures that are present but not `drawn` are missing from the masks."""
    for seed in seeds:
        image, marks = organs(seed, present=present)
        for number in range(len(channels)):
            write_volume(root / f"imagesTr/case{seed}_{number:04}.nii.gz", image * (1 + number), axes)
        kept = np.isin(marks, [NUMBERS[name] for name in drawn or NUMBERS])
        write_volume(root / f"labelsTr/case{seed}.nii.gz", marks * kept, axes)
    described = {"channel_names": dict(enumerate(channels)), "labels": {"background": 0, **(labels or NUMBERS)}}
    (root / "dataset.json").write_text(json.dumps(described | {"file_ending": ".nii.gz"} | extra))
    return root


def write_organ_pictures(root, seeds, *, colour=False):
    """In `images` and `masks`, with values that nothing names."""
    for seed in seeds:
        image, marks = organs(seed, (40, 48))
        shown = np.dstack([np.full_like(image, 200), image, 255 - image]) if colour else image
        for folder, values in (("images", shown.clip(0, 255).astype(np.uint8)), ("masks", marks)):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / folder / f"{seed}.png")
    return root


def write_findings(root, seeds, *, volumes=False):
    """A manifest in which each case is labelled with the structures that it has: both, one or none."""
    rows = ["image,label"]
    for seed in seeds:
        present = [name for bit, name in enumerate(NUMBERS) if seed >> bit & 1]
        root.mkdir(parents=True, exist_ok=True)
        if volumes:
            file = write_volume(root / f"{seed}.nii.gz", organs(seed, present=present)[0])
        else:
            Image.fromarray(organs(seed, (40, 48), present)[0].clip(0, 255).astype(np.uint8)).save(
                file := root / f"{seed}.png"
            )
        rows.append(f"{file.name},{'|'.join(present) or 'No Finding'}")
    (root / "manifest.csv").write_text("\n".join(rows))
    return root
