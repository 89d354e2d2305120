"""The splits that Pascal VOC lists in `ImageSets`."""

from fedscan.data.assign import earliest
from fedscan.data.case import Split
from fedscan.data.folder import Folder, folded
from fedscan.data.split_names import split_named
from fedscan.files import read_text


class ImageSets:
    """`train.txt`, `val.txt` and `test.txt` of one task, and `trainval.txt` for what the first two leave."""

    def __init__(self, folder: Folder, task: str) -> None:
        self._splits: dict[str, Split | None] = {}
        files = folder.take(rf"imagesets/({task}/)?[^/_]+\.txt")
        for file in sorted(files, key=lambda file: file.stem.lower() == "trainval"):
            is_both = file.stem.lower() == "trainval"
            for line in filter(None, map(str.strip, read_text(file, limit_mb=50).splitlines())):
                name = folded(line.replace("\\", "/").rpartition("/")[2])
                known = self._splits.get(name)
                if not (is_both and known in ("train", "validation")):
                    self._splits[name] = earliest([known, "train" if is_both else split_named(file.stem)])

    def split_of(self, stem: str) -> Split | None:
        return self._splits.get(folded(stem))
