"""Reads a site's startup kit."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedscan.aggregation.identity import Identity


def settings_in(kit: Path) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads((kit / "startup" / "fed_client.json").read_bytes())
    return settings


def identity_in(kit: Path, name: str, removed_sites: Iterable[str] = ()) -> Identity:
    certificate, key, root = (
        (kit / "startup" / file).read_bytes() for file in ("client.crt", "client.key", "rootCA.pem")
    )
    servers = [server["identity"] for server in settings_in(kit)["servers"]]
    return Identity.from_pem(name, certificate + key, root=root, outsiders=frozenset([*servers, *removed_sites]))
