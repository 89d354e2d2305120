"""The base of every JSON file that fedscan stores."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from fedscan.errors import FedscanError
from fedscan.files import write_atomically


class Record(BaseModel):
    format: Literal[1] = 1

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            raise FedscanError(f"{path}: there is no such file. Name a folder that fedscan wrote.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("format",):
                raise FedscanError(f"{path}: was written by a newer fedscan. Upgrade to read it.") from None
            where = ".".join(map(str, problem["loc"])) or "the file"
            raise FedscanError(f"{path}: is damaged ({where}: {problem['msg']}). Restore it from a copy.") from None
