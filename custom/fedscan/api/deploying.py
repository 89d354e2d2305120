"""Making and checking startup kits."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedscan.api.sites import named_sites
from fedscan.config.study import load_study
from fedscan.files import refuse_occupied

if TYPE_CHECKING:
    from fedscan.provision.readiness import Verdict


def provision(project: str | Path, out: str | Path, *, renew: Sequence[str] = ()) -> Path:
    """Makes a startup kit for each participant, and gives the folder that holds them."""
    from fedscan.provision.kits import make_kits

    return make_kits(Path(project), Path(out).absolute(), renew)


def poc(study: str | Path, out: str | Path, *, sites: Mapping[str, str | Path], port: int = 8002) -> Path:
    """Prepares a POC workspace whose sites offer the study's dataset, and gives the folder of kits."""
    from fedscan.provision.poc import prepare_poc

    loaded = load_study(study)
    datasets = named_sites(sites, loaded)
    refuse_occupied(Path(out))  # NVFlare would delete it.
    return prepare_poc(Path(out).absolute(), datasets, loaded, port)


def check_site(kit: str | Path) -> list["Verdict"]:  # noqa: UP037  Unquoted, inspect.signature would fail.
    """Checks a hospital's kit, versions, settings, data and connection. It sends nothing but a TLS handshake."""
    from fedscan.provision.readiness import check_kit

    return list(check_kit(Path(kit)))
