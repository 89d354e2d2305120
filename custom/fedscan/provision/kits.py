"""Runs NVFlare's provisioner on a project file."""

import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from fedscan.config.bundled import bundled
from fedscan.config.site import refuse_bad_site_names
from fedscan.errors import FedscanError, StudyError, suggest
from fedscan.files import read_text, write_atomically


def shipped_project() -> dict[str, Any]:
    return read_project(bundled("provisioning") / "project.yml")


def read_project(path: Path) -> dict[str, Any]:
    try:
        project = yaml.safe_load(read_text(path, limit_mb=1))
    except (yaml.YAMLError, RecursionError) as error:
        raise StudyError(f"{path}: is not valid YAML. {error}") from None
    if not isinstance(project, dict):
        raise StudyError(f"{path}: is not a project file. Start from provisioning/project.yml.")
    return project


def make_kits(path: Path, out: Path, renew: Sequence[str]) -> Path:
    """Gives the new folder of kits. With the same `out`, everyone keeps their certificate unless it is renewed."""
    settings, shipped = read_project(path), shipped_project()["builders"]
    try:
        # Our builder always runs, and runs last, whatever the file lists.
        listed = [
            builder for builder in settings.get("builders") or shipped if builder.get("path") != shipped[-1]["path"]
        ]
        project, builders = prepare_project(settings), prepare_builders({"builders": [*listed, shipped[-1]]})
        refuse_bad_site_names([client.name for client in project.get_clients()])
        if not project.get_server():
            raise ValueError("no participant has the type 'server'")
    except Exception as error:  # NVFlare raises many kinds.
        raise StudyError(f"{path}: {str(error).rstrip('.')}. Compare it with provisioning/project.yml.") from None
    home = out / project.name
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)  # It holds the root key and every kit's key.
    state = home / "state" / "cert.json"
    _forget_certificates(state, renew, [participant.name for participant in project.get_all_participants()])
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(io.StringIO()):
        ctx = Provisioner(str(out), builders).provision(project)
    if ctx.get(CtxKey.BUILD_ERROR) or not ctx.get(CtxKey.CURRENT_PROD_DIR):
        raise FedscanError(f"{path}: NVFlare could not make the kits. {said.getvalue().strip()}")
    state.chmod(0o600)
    return Path(ctx[CtxKey.CURRENT_PROD_DIR])


def _forget_certificates(state: Path, names: Sequence[str], known: Sequence[str]) -> None:
    for name in set(names) - set(known):
        raise StudyError(f"--renew {name}: the project has no such participant. {suggest(name, known)}")
    if names and not state.exists():
        raise FedscanError(f"{state}: is missing, so there is nothing to renew. Give the --out that made the kits.")
    if names:
        kept = {subject: held for subject, held in json.loads(state.read_bytes()).items() if subject not in names}
        write_atomically(state, json.dumps(kept), private=True)
