"""An NVFlare builder that makes each kit safe. It runs after NVFlare's own."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nvflare.lighter.constants import CtxKey, ProvFileName
from nvflare.lighter.ctx import ProvisionContext
from nvflare.lighter.entity import Project
from nvflare.lighter.spec import Builder
from nvflare.lighter.utils import sign_folders

from fedscan import __version__
from fedscan.config.bundled import bundled
from fedscan.config.site import SITE_FILE
from fedscan.config.study import MAX_SITES

VERSION_FILE = "fedscan-version.txt"
SITE_GUARD = "fedscan.provision.site_guard.SiteGuard"
_STORAGE = "fedscan.provision.server_keeper.KitStorage"
_LOG_COMPONENTS = ("site_log_streamer", "log_receiver")
_ADMIN_RIGHTS = ("submit_job", "clone_job", "manage_job", "download_job", "view", "operate")
_SILENT_SECONDS = 60  # After which a site counts as dead. NVFlare's own is 600.

Settings = dict[str, Any]


class SafeKitBuilder(Builder):
    def build(self, project: Project, ctx: ProvisionContext) -> None:
        server = project.get_server()
        for participant in (server, *project.get_clients()):
            local, startup = Path(ctx.get_local_dir(participant)), Path(ctx.get_kit_dir(participant))
            with _editing(local / "resources.json.default") as resources:
                resources["components"] = [c for c in resources["components"] if c["id"] not in _LOG_COMPONENTS]
                (_secure_server if participant is server else _secure_site)(resources)
            with _editing(local / "authorization.json.default") as authorization:
                _restrict(authorization["permissions"], at_site=participant is not server)
            if participant is not server:
                shutil.copyfile(bundled("provisioning") / SITE_FILE, local / SITE_FILE)
            (startup / VERSION_FILE).write_text(__version__)
            # NVFlare's own builder signs only kits with its stock encryption. `local` stays the site's to edit.
            sign_folders(str(startup), ctx[CtxKey.ROOT_PRI_KEY], signature_file=ProvFileName.SIGNATURE_JSON)


def job_classes(config_file: str) -> list[str]:
    """Exactly the classes that our app names."""
    text = "".join(file.read_text() for file in bundled("app").rglob(config_file))
    return sorted(set(re.findall(r'"path": "([\w.]+)"', text)))


def _secure_site(resources: Settings) -> None:
    resources["class_allow_list"] = job_classes("config_fed_client.json")
    resources["allow_log_streaming"] = False
    _component(resources, "process_launcher")["path"] = "fedscan.provision.rejoining.RejoiningLauncher"
    resources["components"].append({"id": "fedscan_guard", "path": SITE_GUARD})
    resources["components"].append({"id": "fedscan_large_jobs", "path": "fedscan.provision.large_jobs.LargeJobs"})


def _secure_server(resources: Settings) -> None:
    resources["class_allow_list"] = job_classes("config_fed_server.json")
    resources["servers"][0] |= {
        "heart_beat_timeout": _SILENT_SECONDS,
        "max_num_clients": 2 * MAX_SITES,
        "admin_timeout": 300,
    }
    resources["snapshot_persistor"]["args"]["storage"] = {"path": _STORAGE, "args": {"root_dir": "fedscan/snapshots"}}
    _component(resources, "job_store")["path"] = _STORAGE
    _component(resources, "job_manager")["args"]["uri_root"] = "fedscan/jobs"
    _component(resources, "job_scheduler")["args"]["max_jobs"] = 1  # Each job takes all of a site's cores.
    resources["components"].append({"id": "fedscan_keeper", "path": "fedscan.provision.server_keeper.ServerKeeper"})


def _restrict(permissions: Settings, *, at_site: bool) -> None:
    permissions["project_admin"] = dict.fromkeys(_ADMIN_RIGHTS, "any")
    for rights in permissions.values():
        rights |= dict.fromkeys(["byoc", "shell_commands", *(["show_errors"] if at_site else [])], "none")


def _component(resources: Settings, name: str) -> Settings:
    return next(component for component in resources["components"] if component["id"] == name)


@contextmanager
def _editing(path: Path) -> Iterator[Settings]:
    settings = json.loads(path.read_bytes())
    yield settings
    path.write_text(json.dumps(settings, indent=2) + "\n")
