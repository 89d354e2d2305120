"""Takes 2D images through a model in batches, reading ahead and writing behind."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedscan.artifacts.model import Inference, ModelCard
from fedscan.data.case import Case, DataIssue, UnusableFile
from fedscan.data.decoding import about
from fedscan.data.images import frames_of, open_image
from fedscan.data.naming import frame_stem
from fedscan.data.patches import patch_around
from fedscan.data.reading import in_batches, read_picture_for
from fedscan.data.regions import Box, Pixels

GivenBoxes = Mapping[Path, list[Box]] | None


@dataclass(frozen=True, slots=True)
class Input:
    """One 2D image to answer."""

    case: Case
    stem: str  # Of its output files.
    pixels: Pixels
    regions: list[Box]  # What the model is shown: the whole image, unless boxes were given.


def predict_each[Answer, Written](
    inputs: Iterator[Input | DataIssue],
    answer: Callable[[list[Pixels]], Sequence[Answer]],
    write: Callable[[Input, list[Answer]], Written],
) -> Iterator[Written | DataIssue]:
    batches = in_batches(inputs, lambda item: item.pixels.size if isinstance(item, Input) else 0)
    with ThreadPoolExecutor(3) as pool:  # Decoding and encoding release the interpreter's lock.
        upcoming = pool.submit(next, batches, None)
        writing: Iterator[Written] = iter(())
        while batch := upcoming.result():
            upcoming = pool.submit(next, batches, None)
            readable = [item for item in batch if isinstance(item, Input)]
            shown = [item.pixels[box.slices] for item in readable for box in item.regions]
            answers = iter(answer(shown) if shown else ())
            yield from writing
            yield from (item for item in batch if isinstance(item, DataIssue))
            writing = pool.map(write, readable, [[next(answers) for _ in item.regions] for item in readable])
        yield from writing


def read_inputs(stems: Mapping[Case, str], card: ModelCard, boxes: GivenBoxes = None) -> Iterator[Input | DataIssue]:
    """A clip or a volume gives each of its frames."""
    for whole, stem in stems.items():
        cases = [whole]
        with suppress(UnusableFile):  # Reading it says why.
            cases = frames_of(whole, open_image(whole.image))
        for case in cases:
            try:
                pixels = read_picture_for(case, card.preprocessing)
                regions = _regions(case.image, pixels.shape, card.inference, boxes)
                yield Input(case, frame_stem(stem, case.frame), pixels, regions)
            except UnusableFile as error:
                yield about(case, error.issue)


def _regions(path: Path, shape: tuple[int, ...], inference: Inference, boxes: GivenBoxes) -> list[Box]:
    rows, columns = shape[:2]
    if boxes is None:
        return [Box(0, 0, columns, rows)]
    given = boxes.get(path, [])
    if not given or any(box.x0 >= columns or box.y0 >= rows or min(box.x1, box.y1) <= 0 for box in given):
        raise UnusableFile(path, "has no box, or one outside it", "Give one.", f"{columns}×{rows}")
    if inference.patch_size:
        return [patch_around(box, inference.patch_size, shape) for box in given]
    return [box.grown(inference.roi_margin or 0, shape) for box in given]
