"""Credentials and the region from an AWS profile."""

import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.server import KEYS, OFFLINE, Server, run

KEY, SECRET = KEYS["AWS_ACCESS_KEY_ID"], KEYS["AWS_SECRET_ACCESS_KEY"]


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """Variables with no keys and no region, whose two profile files are empty. The metadata service stays disabled."""
    for name in KEYS:
        monkeypatch.delitem(OFFLINE, name)
    for name in ("config", "credentials"):
        (tmp_path / name).touch()
    return {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}


def keys_of(profile, key=KEY):
    return f"[{profile}]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}\n"


def signers(env):
    """The key and the region of each request that `serve` sends to an S3 that refuses it."""
    found = set()

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            found.update(re.findall(r"Credential=([^/]+)/\d+/([^/]+)/s3/", self.headers["Authorization"]))
            self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        refusal(env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"})
        server.shutdown()
    return found


def refusal(env):
    """What `serve` says when it cannot open its state."""
    ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    result = run("serve", "--push", *ports, "--state", "s3://lake/state", env=env)
    assert result.returncode != 0
    return result.stderr


def test_a_server_reads_and_writes_s3_with_the_keys_of_a_profile(lake, s3, laptop, tmp_path):
    (tmp_path / "credentials").write_text(keys_of("default", "wrong-key") + keys_of("lake"))
    lake.with_invoices()
    inputs = ["--exports", lake.exports, "--changes", lake.changes]
    with Server(
        "serve", *inputs, "--state", "s3://lake/by-profile", env=s3.env | laptop | {"AWS_PROFILE": "lake"}
    ) as server:
        assert server.get(table="shop.invoices").num_rows > 0
    assert s3.client.list_objects_v2(Bucket="lake", Prefix="by-profile/sources/main/commits/")["KeyCount"] > 0


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ("default-key", "us-east-1")),
        ({"AWS_PROFILE": "lake"}, ("lake-key", "eu-west-1")),
        ({"AWS_PROFILE": "lake", "AWS_REGION": "eu-north-1"}, ("lake-key", "eu-north-1")),
        ({"AWS_PROFILE": "lake", "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}, (KEY, "us-east-1")),
    ],
    ids=["the default profile", "a named profile", "a variable's region wins", "variables' keys win"],
)
def test_requests_are_signed_with_the_profiles_key_and_region(laptop, tmp_path, variables, expected):
    (tmp_path / "credentials").write_text(keys_of("default", "default-key") + keys_of("lake", "lake-key"))
    (tmp_path / "config").write_text("[profile lake]\nregion = eu-west-1\n")
    assert signers(laptop | variables) == {expected}


def test_a_profile_can_get_its_keys_from_a_process(laptop, tmp_path):
    keys = tmp_path / "keys.json"
    keys.write_text(json.dumps({"Version": 1, "AccessKeyId": "process-key", "SecretAccessKey": SECRET}))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {shlex.quote(str(keys))}\n")
    assert signers(laptop) == {("process-key", "us-east-1")}


@pytest.mark.parametrize("config", ["", "[default]\nregion = eu-west-1\n"], ids=["no profile", "one without keys"])
def test_with_no_credentials_the_error_says_what_to_set(laptop, tmp_path, config):
    (tmp_path / "config").write_text(config)
    assert "there are no other credentials; set AWS_ACCESS_KEY_ID" in refusal(laptop)


def test_an_unknown_profile_is_named(laptop, tmp_path):
    (tmp_path / "credentials").write_text(keys_of("default"))
    assert "no-such-profile" in refusal(laptop | {"AWS_PROFILE": "no-such-profile"})
