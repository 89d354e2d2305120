"""Prepares NVFlare's POC mode: real kits and real processes, all on this machine."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import yaml

from fedscan.config.site import SITE_FILE, Dataset, Policy, share_of_cores
from fedscan.config.study import Study
from fedscan.errors import FedscanError
from fedscan.provision.kits import shipped_project


def prepare_poc(workspace: Path, sites: Mapping[str, Dataset], study: Study, port: int) -> Path:
    """Gives the folder of kits."""
    project = shipped_project()
    server, *_, admin = project["participants"]
    clients = [{"name": name, "type": "client", "org": "hospital"} for name in (*sites, *study.edges_of(list(sites)))]
    project["participants"] = [server | {"fed_learn_port": port}, *clients, admin]
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        yaml.safe_dump(project, file)
        file.flush()
        command = [sys.executable, "-m", "nvflare.cli", "poc", "prepare", "-i", file.name, "--force"]
        environment = os.environ | {"NVFLARE_POC_WORKSPACE": str(workspace)}
        prepared = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    kits = workspace / project["name"] / "prod_00"
    if prepared.returncode or not kits.exists():
        raise FedscanError(f"{workspace}: NVFlare could not prepare it. {prepared.stdout} {prepared.stderr}")
    workspace.chmod(0o700)
    # One person holds every site, so the policy is the strictest that the study can run under.
    groups = study.edges_of(list(sites)).values() if study.local_rounds > 1 else ()
    policy = Policy(
        min_sites=min(Policy().min_sites, study.quorum or len(sites), *map(len, groups)),
        share_own_model=study.shows_own_model or study.ensemble or study.warm_up_passes > 0,
    )
    for name, offered in sites.items():
        site_file = {
            "datasets": {study.dataset: offered.model_dump(mode="json", exclude_defaults=True)},
            "policy": policy.model_dump(mode="json", exclude_none=True),
            "threads": share_of_cores(len(sites)),
        }
        (kits / name / "local" / SITE_FILE).write_text(yaml.safe_dump(site_file, sort_keys=False))
    return kits
