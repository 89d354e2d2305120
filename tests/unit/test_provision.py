import json

import pytest
from nvflare.private.admin_defs import Message
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from fedscan import api
from fedscan.errors import FedscanError
from fedscan.provision.site_guard import SiteGuard
from tests.end_to_end.consortium import free_port, provision


def test_adding_a_hospital_keeps_every_certificate_and_renewing_changes_one(tmp_path):
    def files(kits):
        return [(kits / name / "startup" / file).read_bytes() for name in "ab" for file in ("rootCA.pem", "client.crt")]

    first, second = provision(tmp_path, "ab", 8002), provision(tmp_path, "abc", 8002)
    third = api.provision(tmp_path / "project.yml", tmp_path / "kits", renew=["b"])
    assert first != second and files(first) == files(second)
    assert [old == new for old, new in zip(files(first), files(third), strict=True)] == [True, True, True, False]
    assert (first.parent / "state" / "cert.json").stat().st_mode & 0o077 == 0


def test_check_site_notices_a_changed_kit_and_unsafe_settings(tmp_path):
    kit = provision(tmp_path, "a", free_port()) / "a"
    assert [v.subject for v in api.check_site(kit) if not v.passed] == ["Site file", "Connection"]
    resources = json.loads((kit / "local" / "resources.json.default").read_text())
    assert all(name.startswith("fedscan.federation.") for name in resources["class_allow_list"])
    (kit / "local" / "resources.json").write_text(json.dumps(resources | {"allow_log_streaming": True}))
    (kit / "startup" / "fedscan-version.txt").write_text("99.0.0")
    assert not any(verdict.passed for verdict in api.check_site(kit))


@pytest.mark.parametrize("topic", ["sys.shell", "info.show_errors", "sys.report_env", "sys.configure_site_log"])
def test_a_site_refuses_file_commands_whatever_rights_the_server_claims(monkeypatch, topic):
    monkeypatch.setattr(ClientRequestProcessors, "request_processors", list(ClientRequestProcessors.request_processors))
    SiteGuard()
    (processor,) = (p for p in ClientRequestProcessors.request_processors if topic in p.get_topics())
    assert "refuses" in processor.process(Message(topic, "pwd"), None).body


@pytest.mark.parametrize(
    "text", ["", "a: [", "api_version: 3\nname: p", "api_version: 3\nname: p\nparticipants: [{name: a}]"]
)
def test_a_bad_project_file_is_named(tmp_path, text):
    (tmp_path / "p.yml").write_text(text)
    with pytest.raises(FedscanError, match=r"p\.yml: "):
        api.provision(tmp_path / "p.yml", tmp_path / "kits")
    assert not (tmp_path / "kits").exists()
