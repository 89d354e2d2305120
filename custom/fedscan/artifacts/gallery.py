"""What only a site's own report shows: its findings and pictures of its cases."""

from pydantic import BaseModel, ConfigDict

from fedscan.artifacts.record import Record

GALLERY_FILE = "cases.json"


class Picture(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    caption: str
    file: str
    png: bytes


class Gallery(Record):
    site: str
    findings: list[str]
    pictures: list[Picture]
