"""TLS, the ways to sign in, reloads and the access log."""

import base64
import hashlib
import json
import ssl
import time
from contextlib import closing

import grpc
import jwt
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from grpc_health.v1 import health_pb2, health_pb2_grpc
from pyarrow import flight

import snapflight
from support.access import Authority, Caller, Issuer, listening
from support.lake import hour
from support.pipelines import refused
from support.server import PUSH, STATUS, eventually, run

TOKEN, OTHER = "first-token-0123456789", "other-token-0123456789"
ADMIN = f'[[principals]]\nname = "ops"\ntoken = "{TOKEN}"\nrights = ["admin"]\n'


@pytest.fixture
def access(tmp_path):
    (path := tmp_path / "access.toml").write_text(ADMIN)
    return path


def replace(path, text):
    (draft := path.with_suffix(".draft")).write_text(text)
    draft.replace(path)


def signs_in(server, token):
    try:
        return bool(snapflight.connect(server.location, token=token, retries=0).tables())
    except snapflight.UnauthenticatedError:
        return False


def test_a_client_ca_alone_admits_only_its_certificates(lake, tmp_path):
    authority, stranger = Authority(tmp_path), Authority(tmp_path, "stranger")
    cert, key = authority.issue("client.test")
    with lake.with_invoices().serve(*authority.flags(), *STATUS) as server:
        assert snapflight.connect(server.location, tls_ca=authority.path, tls_cert=cert, tls_key=key).tables()
        files = ["--tls-ca", authority.path, "--tls-client-cert", cert, "--tls-client-key", key]
        assert "shop.invoices" in server.cli("tables", *files).stdout
        assert "client certificate" in server.cli("tables", *files[:2]).stderr
        assert "UnknownIssuer" in server.cli("tables", "--tls-ca", stranger.path).stderr
        with pytest.raises(flight.FlightError):
            Caller(server, authority.path, identity=stranger.issue("other.test")).get(tables=True)
        with pytest.raises(flight.FlightUnavailableError):
            flight.connect(f"grpc://{server.address}").list_actions()
        probe = Caller(server, authority.path)
        assert [probe.http(server.status_address, path)[0] for path in ("/livez", "/readyz", "/metrics")] == [
            200,
            200,
            401,
        ]
        with grpc.secure_channel(server.address, probe.tls) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1


def test_a_new_certificate_is_served_with_no_restart_and_a_broken_one_is_not(lake, tmp_path):
    authority = Authority(tmp_path)
    with lake.serve(*authority.flags()) as server:
        host, port = server.address.split(":")
        renewed = authority.issue("server")[0].read_text()
        eventually(lambda: ssl.get_server_certificate((host, int(port))) == renewed)
        (tmp_path / "server.key").write_text("no key")
        eventually(lambda: "PEM key" in server.log())
        assert ssl.get_server_certificate((host, int(port))) == renewed


def test_the_handshake_takes_a_token_as_a_password(lake, access):
    with lake.with_invoices().serve("--access", access) as server:
        header = server.flight.authenticate_basic_token(b"anyone", TOKEN.encode())
        assert server.flight.do_get(
            flight.Ticket('{"tables": true}'), flight.FlightCallOptions(headers=[header])
        ).read_all()
        with pytest.raises(flight.FlightUnauthenticatedError):
            server.flight.authenticate_basic_token(b"anyone", OTHER.encode())
        basic = {"authorization": f"Basic {base64.b64encode(f':{TOKEN}'.encode()).decode()}"}
        assert server.get(basic, tables=True) and server.cli("tables", "--token", TOKEN).returncode == 0


def test_a_changed_file_ends_the_calls_of_a_principal_that_is_gone(lake, access):
    hashed = hashlib.sha256(OTHER.encode()).hexdigest()
    consumer = f'[[principals]]\nname = "c"\ntoken_sha256 = ["{hashed}"]\nrights = ["read"]\n'
    with lake.with_invoices().serve("--access", access) as server:
        snapflight.connect(server.location, token=TOKEN).execute(
            "create stream d.s on table shop.invoices show_initial_rows = true"
        )
        assert not signs_in(server, OTHER)
        replace(access, ADMIN + consumer + 'consumes = ["d.s"]')
        eventually(lambda: signs_in(server, OTHER))
        stream = snapflight.connect(server.location, token=OTHER).stream("d.s")
        with closing(stream.subscribe()) as landed:
            stream.commit(next(landed))
            replace(access, f'{ADMIN}token = "{OTHER}')
            eventually(lambda: "access file" in server.log() and "line 5" in server.log())
            assert signs_in(server, OTHER) and OTHER not in server.log()
            replace(access, ADMIN)
            with pytest.raises(snapflight.UnauthenticatedError):
                next(landed)


def test_a_jwt_must_be_signed_in_date_and_for_this_server(lake, access):
    issuer = Issuer()
    with listening(issuer.answer) as issuer.url:
        principal = '[[principals]]\nname = "staff"\nclaims = { groups = "staff" }\nrights = ["read"]'
        access.write_text(f'[oidc]\nissuer = "{issuer.url}"\naudience = "snapflight"\n{principal}')
        with lake.with_invoices().serve("--access", access) as server:
            assert signs_in(server, issuer.token(groups=["staff"]))
            eventually(lambda: '"subject":"agent-7"' in server.log())
            now, claims, known = int(time.time()), issuer.claims(groups="staff"), {"kid": "first"}
            faults = [
                {"exp": now - 600},
                {"exp": None},
                {"nbf": now + 600},
                {"nbf": "never"},
                {"aud": "other"},
                {"aud": None},
                {"iss": "http://other"},
                {"groups": "guests"},
            ]
            bad = [issuer.token(**{"groups": "staff"} | fault) for fault in faults]
            bad += [jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256", known)]
            bad += [
                jwt.encode(claims, "", "none", known),
                jwt.encode(claims, "a shared secret of thirty-two bytes", "HS256", known),
            ]
            assert [signs_in(server, token) for token in bad] == [False] * len(bad)
            issuer.keys["second"] = rsa.generate_private_key(65537, 2048)
            eventually(lambda: signs_in(server, issuer.token("second", groups="staff")))


def test_claims_may_be_nested_and_cognitos_access_token_names_its_client(lake, access):
    issuer = Issuer()
    with listening(issuer.answer) as issuer.url:
        principal = 'name = "a"\nclaims = { realm.roles = "staff" }\nrights = ["read"]\nrows.id.claim = "org.invoice"'
        access.write_text(f'[oidc]\nissuer = "{issuer.url}"\naudience = "snapflight"\n[[principals]]\n{principal}')
        with lake.with_invoices().serve("--access", access) as server:
            claims = {"realm": {"roles": ["staff"], "other": 1}, "org": {"invoice": 3}}
            cognito = claims | {"aud": None, "token_use": "access", "client_id": "snapflight"}
            for good in claims, cognito:
                assert snapflight.connect(server.location, token=issuer.token(**good)).snapshot("invoices")[
                    "id"
                ].to_pylist() == [3]
            faults = [{"client_id": "other"}, {"token_use": "id"}, {"aud": "other"}, {"realm": "staff"}, {"org": {}}]
            assert not any(signs_in(server, issuer.token(**cognito | fault)) for fault in faults)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('rights = ["read"]', "give it token"),
        ('token = "short"\nrights = ["read"]', "at least 16"),
        (f'token = "{TOKEN}"\nrights = ["read"]', "another has its token"),
        (f'token = "{OTHER}"\nrights = ["read"]\nmask = ["email"]', "unknown field `mask`"),
        (f'token = "{OTHER}"\nrights = ["admin"]\nrows = {{ tenant = 1 }}', "its only right can be read"),
        (f'token = "{OTHER}"\nrights = ["admin"]\ntables = ["shop.*"]', "an admin has every table"),
        (f'token = "{OTHER}"\nrights = ["read"]\ntables = ["invoices"]', "names no database"),
        (f'token = "{OTHER}"\nrights = ["read"]\nrows = {{ tenant = {{ claim = "t" }} }}', "only way in"),
        ('claims = {}\nrights = ["read"]', "need an [oidc] section"),
        ('claims = {}\nrights = ["read"]\n[oidc]\nissuer = "http://idp.invalid"\naudience = "a"', "must be https"),
    ],
)
def test_a_bad_access_file_is_refused(lake, access, entry, message):
    access.write_text(f'{ADMIN}[[principals]]\nname = "second"\n{entry}')
    ended = run("serve", "--push", "--state", lake.state, "--access", access, "--listen", "127.0.0.1:0")
    assert ended.returncode == 1 and message in ended.stderr and TOKEN not in ended.stderr


@pytest.mark.parametrize("flag", ["--listen", "--http-listen", "--status-listen"])
def test_no_port_opens_beyond_loopback_with_no_authentication(lake, flag):
    addresses = {"--listen": "127.0.0.1:0", flag: "0.0.0.0:0"}
    flags = ["--push", "--state", lake.state, *(f"{name}={address}" for name, address in addresses.items())]
    ended = run("serve", *flags)
    assert ended.returncode == 1 and f"{flag} 0.0.0.0:0 is beyond loopback" in ended.stderr
    assert run("doctor", *flags).returncode == 1 and run("doctor", *flags, "--allow-unauthenticated").returncode == 0


def test_a_masked_key_and_a_push_to_part_of_a_source_are_refused(lake, access):
    entry = f'[[principals]]\nname = "p"\ntoken = "{OTHER}"\n'
    access.write_text(entry + 'rights = ["read"]\nmasked = ["invoices.id"]')
    with lake.with_invoices().serve("--access", access, *PUSH) as server, refused("its key is masked"):
        snapflight.connect(server.location, token=OTHER).snapshot("invoices")
    for tables, status in [("shop.*", 403), ("main.*.*", 200)]:
        access.write_text(entry + f'rights = ["ingest"]\ntables = ["{tables}"]')
        with lake.serve("--access", access, *PUSH) as server:
            assert server.post(lake.tick(50), headers={"authorization": f"Bearer {OTHER}"})[0] == status


def test_only_one_who_may_see_all_is_told_what_is_damaged(lake, access):
    access.write_text(f'{ADMIN}[[principals]]\nname = "p"\ntoken = "{OTHER}"\nrights = ["read"]\nmasked = ["x"]')
    lake.export(4, types={"due": "date"}, invoices={"id": [1], "due": ["secret"]})
    with lake.serve("--access", access) as server:
        for token, is_told in [(TOKEN, True), (OTHER, False)]:
            with pytest.raises(pa.ArrowException, match="damaged") as failed:
                server.get({"authorization": f"Bearer {token}"}, table="invoices")
            assert ("secret" in str(failed.value)) == is_told


def test_the_access_log_says_who_read_what_at_which_instant(lake, access, tmp_path):
    log = tmp_path / "access.jsonl"
    with lake.with_invoices().serve("--access", access, "--access-log", log) as server:
        db = snapflight.connect(server.location, token=TOKEN)
        db.series("invoices", hour(5), hour(7), "1 hour")
        db.sql("select b.id from invoices, invoices at(offset => -3600) b", as_of=hour(9))
        db.lookup("invoices", {"id": [1, 2], "as_of": [hour(30), hour(6)]})
        assert not signs_in(server, 'guess"\\' + OTHER)
        with refused("unknown table"):
            db.snapshot("none")
        eventually(lambda: "not_found" in log.read_text())
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    reads = [(line["principal"], *read.values()) for line in lines for read in line.get("reads", [])]
    assert reads == [
        ("ops", "shop.invoices", "2025-10-01T05:00:00Z", "2025-10-01T07:00:00Z", 3),
        ("ops", "shop.invoices", "2025-10-01T09:00:00Z", "2025-10-01T09:00:00Z", 1),
        ("ops", "shop.invoices", "2025-10-01T08:00:00Z", "2025-10-01T08:00:00Z", 1),
        ("ops", "shop.invoices", "2025-10-01T06:00:00Z", "2025-10-02T06:00:00Z", 2),
    ]
    assert "unauthenticated" in [line.get("outcome") for line in lines] and "token-0123" not in log.read_text()
