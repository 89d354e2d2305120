"""Prepares NVFlare's POC mode: real kits and real processes, all on this machine."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import yaml

from fedscan.config.site import SITE_FILE, Dataset, Policy, share_of_cores
from fedscan.errors import FedscanError
from fedscan.provision.kits import shipped_project


def prepare_poc(workspace: Path, sites: Mapping[str, Dataset], dataset: str, port: int) -> Path:
    """Gives the folder of kits."""
    project = shipped_project()
    server, *_, admin = project["participants"]
    clients = [{"name": name, "type": "client", "org": "hospital"} for name in sites]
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
    policy = Policy(min_sites=min(len(sites), Policy().min_sites))
    for name, offered in sites.items():
        site_file = {
            "datasets": {dataset: offered.model_dump(mode="json", exclude_defaults=True)},
            "policy": policy.model_dump(mode="json", exclude_none=True),
            "threads": share_of_cores(len(sites)),
        }
        (kits / name / "local" / SITE_FILE).write_text(yaml.safe_dump(site_file, sort_keys=False))
    return kits
