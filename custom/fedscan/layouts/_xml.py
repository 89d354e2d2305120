"""Finds and reads XML annotations."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from fedscan.data.case import UnusableFile
from fedscan.data.folder import Folder
from fedscan.files import refuse_larger


def files_with_root(folder: Folder, tag: str) -> Iterator[Path]:
    for path in folder.named(r"[^/]+\.xml"):
        with path.open("rb") as file:
            if re.search(rf"<{tag}\b".encode(), file.read(1024).replace(b"\0", b"")):  # Without the zeros of UTF-16.
                yield path


def read_xml(path: Path) -> Element:
    refuse_larger(path, limit_mb=50)
    try:
        root: Element = ElementTree.fromstring(path.read_bytes())
    except (ParseError, ValueError) as error:
        raise UnusableFile(path, "annotation cannot be read", "Export it again.", str(error)) from None
    return root
