"""What a simulated site holds that another holds too."""

from pathlib import Path

from pydantic import BaseModel

from fedscan.data.case import Split


class SharedImages(BaseModel):
    """One site's part. Both are by an image's fingerprint."""

    copies: dict[str, Path] = {}  # One at another site.
    splits: dict[str, Split] = {}  # Where the site's own draw gives another.
