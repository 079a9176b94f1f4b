"""The Dockerfile, the Compose trial and the Helm chart."""

import http.client
import json
import re
import shutil
import signal
import ssl
import subprocess
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest
import yaml
from pyarrow import flight

from support.kubernetes import Kubernetes, loopback_certificate
from support.lake import hour
from support.server import KEYS, ROOT, binary, environment, eventually, free_port, run

CHART = ROOT / "helm/snapflight"
TOKEN = "dummy-token-of-the-tests"
LEAST = """
image: {repository: registry.example.com/snapflight}
config: {state: s3://lake/state, exports: s3://lake/exports}
"""
PLAIN = "access: {secret: access}"
OPEN = "{allowUnauthenticated: true, reader: {replicas: 0}}"
SERVING = """
access: {secret: access, key: principals.toml}
tls: {secret: tls}
config:
  changes: s3://lake/changes
  push: true
  poll_interval: 50ms
  max_requests: 100
  sql_timeout: 5m
  access_log: "-"
  time_zone: Asia/Tokyo
  hot: {shop.invoices: 7}
  hot_dates: {shop.invoices: ["2025-10-01"]}
  primary_key: {shop.invoices: [id]}
  warehouse: {etl: {slots: 2, memory: 67108864}}
drain: {delaySeconds: 2, timeoutSeconds: 5}
writer: {diskCache: {enabled: true}}
reader: {diskCache: {enabled: true, storageClassName: fast}}
"""
MUTUAL = "tls: {clientCa: {secret: clients}}"
EVERYTHING = """
image: {tag: "7", pullSecrets: [registry]}
ipv6: true
env: [{name: AWS_REGION, value: eu-west-1}, {name: SNAPFLIGHT_LOG, value: info}]
envFrom: [{secretRef: {name: aws}}]
volumes: [{name: kafka, secret: {secretName: kafka}}]
volumeMounts: [{name: kafka, mountPath: /etc/kafka}]
writer:
  serviceAccount: {annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/writer"}}
  service: {type: NodePort, annotations: {note: writes}}
  env: [{name: SNAPFLIGHT_LOG, value: debug}]
  envFrom: [{secretRef: {name: kafka}}]
  nodeSelector: {pool: data}
  tolerations: [{key: data, operator: Exists}]
  priorityClassName: system-cluster-critical
reader:
  autoscaling: {enabled: true}
  disruptionBudget: {maxUnavailable: 25%}
  serviceAccount: {name: readers}
  service: {type: LoadBalancer, annotations: {note: reads}}
  podLabels: {team: data, app.kubernetes.io/component: other}
  podAnnotations: {note: reads}
  topologySpreadConstraints:
    - {topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {team: data}}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
  token: {secret: scraper}
  tlsConfig: {serverName: snapflight, ca: {secret: {name: tls, key: ca.crt}}}
"""
# The fields of the Prometheus operator's resource that the chart and the values above use.
SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector, endpoints]
              properties:
                podTargetLabels: {type: array, items: &text {type: string}}
                selector: {type: object, properties: {matchLabels: {type: object, additionalProperties: *text}}}
                endpoints:
                  type: array
                  items:
                    type: object
                    properties:
                      port: *text
                      path: *text
                      interval: *text
                      scheme: {type: string, enum: [http, https]}
                      authorization:
                        type: object
                        properties:
                          credentials: &key {type: object, required: [key], properties: {name: *text, key: *text}}
                      tlsConfig:
                        type: object
                        properties: {serverName: *text, ca: {type: object, properties: {secret: *key}}}
"""


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the path; scripts/test installs it")


def call(*command):
    need(command[0])
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment(), timeout=120)


def output(*command):
    done = call(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def values(tmp_path):
    """Helm's flags for `LEAST` and then each of some YAML texts."""

    def flags(*texts):
        for number, text in enumerate([LEAST, *texts]):
            (path := tmp_path / f"values-{number}.yaml").write_text(text)
            yield f"--values={path}"

    return flags


@pytest.fixture
def render(values):
    """The chart's manifests, by `Kind/name`."""

    def manifests(*texts, release="snapflight"):
        found = list(filter(None, yaml.safe_load_all(output("helm", "template", release, CHART, *values(*texts)))))
        named = {f"{manifest['kind']}/{manifest['metadata']['name']}": manifest for manifest in found}
        assert len(named) == len(found)
        return named

    return manifests


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def template(manifests, role):
    return manifests[f"Deployment/snapflight-{role}"]["spec"]["template"]


def container(manifests, role):
    return template(manifests, role)["spec"]["containers"][0]


def variables(manifests, role):
    return {variable["name"]: variable["value"] for variable in container(manifests, role)["env"]}


def get(port, path, trust=None, token=None):
    """The status of an HTTP request, or with `trust` of an HTTPS one."""
    kind, options = (http.client.HTTPSConnection, {"context": trust}) if trust else (http.client.HTTPConnection, {})
    with closing(kind("127.0.0.1", port, timeout=10, **options)) as connection:
        connection.request("GET", path, headers={"authorization": f"Bearer {token}"} if token else {})
        return connection.getresponse().status


def start(stack, arguments, env, log):
    """Runs the binary until `stack` closes. pytest shows the log of a test that fails."""
    stack.callback(lambda: print(log.read_text()))
    with log.open("w") as file:
        process = subprocess.Popen([binary(), *arguments], env=environment(env), stdout=file, stderr=file)
    stack.callback(stack.enter_context(process).kill)
    return process


def test_the_dockerfile_passes_hadolint():
    assert output("hadolint", "--failure-threshold=style", "Dockerfile") == ""


def test_the_build_context_has_every_member_of_the_workspace():
    kept = [Path(line[1:]) for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    patterns = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    members = [member.relative_to(ROOT) for pattern in patterns for member in ROOT.glob(pattern)]
    assert members
    for path in (member / part for member in members for part in ("Cargo.toml", "src")):
        assert any(path.is_relative_to(folder) for folder in kept), path


@pytest.fixture
def trial():
    return json.loads(output("docker-compose", "config", "--format=json"))["services"]


def test_the_trial_is_published_on_loopback_and_mounts_files_that_exist(trial):
    assert {port["host_ip"] for service in trial.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    files = [mount["source"] for service in trial.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert sorted(map(Path, files)) == sorted((ROOT / "examples/trial").iterdir())


def test_the_trials_server_is_healthy_and_takes_what_debezium_posts(trial, lake, tmp_path):
    settings = (ROOT / "examples/trial/debezium.properties").read_text()
    sink = urlsplit(re.search(r"sink\.http\.url=(\S+)", settings)[1])
    service = trial[sink.hostname]
    ports = {value: free_port() for value in service["environment"].values() if value.startswith("0.0.0.0:")}
    env = {
        name: f"127.0.0.1:{ports[value]}" if value in ports else value.replace("/var/lib/snapflight", str(tmp_path))
        for name, value in service["environment"].items()
    }
    client = {"SNAPFLIGHT_SERVER": f"grpc://{env['SNAPFLIGHT_LISTEN']}"}
    with ExitStack() as stack:
        start(stack, service["command"], env, tmp_path / "log")
        eventually(lambda: run(*service["healthcheck"]["test"][2:], env=client).returncode == 0)
        with closing(http.client.HTTPConnection("127.0.0.1", ports[f"0.0.0.0:{sink.port}"], timeout=60)) as connection:
            connection.request("POST", sink.path, json.dumps(lake.event(1, "invoices", None, {"id": 1})))
            assert connection.getresponse().status == 200
        assert "shop.invoices" in run("tables", env=client).stdout


def test_the_chart_lints_and_has_the_servers_version(values):
    assert "0 chart(s) failed" in output("helm", "lint", "--strict", CHART, *values(SERVING, MUTUAL, EVERYTHING))
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == run("--version").stdout.split()[-1]


def test_each_setting_of_the_server_is_under_config_or_set_by_the_chart():
    schema = json.loads((CHART / "values.schema.json").read_text())
    offered = set(schema["properties"]["config"]["properties"]) - {"name", "sources"}
    flags = re.findall(r"- --([a-z-]+)", (CHART / "templates/deployments.yaml").read_text())
    own = {flag.replace("-", "_") for flag in flags} | {"memory"}
    settings = {name.lower() for name in re.findall(r"SNAPFLIGHT_(\w+)[=\]]", run("serve", "--help").stdout)}
    # A spool needs one writer at a time, and the chart's writers overlap in an upgrade.
    assert offered == settings - own - {"push_spool"}, "list each setting in values.schema.json"


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    for program in ("helm", "etcd", "kube-apiserver"):
        need(program)
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        assert cluster.apply(yaml.safe_load(SERVICE_MONITOR)) is None
        eventually(lambda: cluster.serves("monitoring.coreos.com/v1"))
        yield cluster


@pytest.mark.parametrize(
    ("release", "texts", "kinds"),
    [
        ("plain", [PLAIN], {"PodDisruptionBudget"}),
        ("docs", examples("deploy.md", "yaml") + examples("aws.md", "yaml"), {"PodDisruptionBudget"}),
        ("o" * 53, [OPEN], set()),
        ("all", [SERVING, MUTUAL, EVERYTHING], {"PodDisruptionBudget", "HorizontalPodAutoscaler", "ServiceMonitor"}),
    ],
    ids=["plain", "documented", "open", "everything"],
)
def test_kubernetes_admits_the_chart_at_the_restricted_level(kubernetes, render, release, texts, kinds):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": release, "labels": level}}
    assert kubernetes.apply(namespace) is None
    manifests = render(*texts, release=release).values()
    assert {manifest["kind"] for manifest in manifests} == kinds | {
        "ConfigMap",
        "Deployment",
        "Service",
        "ServiceAccount",
    }
    for manifest in manifests:
        assert kubernetes.apply(manifest, release) is None
        assert "speling" in kubernetes.apply(manifest | {"speling": 1}, release)
    # The level is enforced on pods, and there is no controller to make them.
    for deployment in (manifest for manifest in manifests if manifest["kind"] == "Deployment"):
        pod = {"apiVersion": "v1", "kind": "Pod"} | deployment["spec"]["template"]
        pod["metadata"]["name"] = deployment["metadata"]["name"]
        assert kubernetes.apply(pod, release) is None
        pod["metadata"]["name"] = "lax"
        del pod["spec"]["securityContext"]
        assert "violates PodSecurity" in kubernetes.apply(pod, release)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("access: {secret: ''}", "allowUnauthenticated"),
        ("{access: {secret: ''}, tls: {secret: tls}}", "allowUnauthenticated"),
        ("allowUnauthenticated: true", "contradicts"),
        ("allowUnauthenticated: 'false'", "allowUnauthenticated"),
        (MUTUAL, "needs tls.secret"),
        ("readers: {}", "readers"),
        ("reader: {replica: 3}", "replica"),
        ("reader: {replicas: -1}", "replicas"),
        ("writer: {replicas: 2}", "replicas"),
        ("config: {exprts: s3://lake/exports}", "exprts"),
        ("config: {sources: [{chnges: s3://lake/changes}]}", "chnges"),
        ("config: {listen: '127.0.0.1:1'}", "listen"),
        ("config: {state: /tmp/state}", "s3://"),
        ("image: {repository: ''}", "image.repository"),
        ("memoryPercent: 100", "memoryPercent"),
        ("writer: {resources: {limits: {memory: 512m}}}", "memory"),
        ("writer: {resources: {limits: {memory: null}}}", "memory"),
        ("env: [{name: SNAPFLIGHT_MEMORY, value: 1GiB}]", "memoryPercent"),
        ("writer: {serviceAccount: {create: false}}", "writer.serviceAccount.name"),
        ("reader: {autoscaling: {enabled: true, minReplicas: 9}}", "minReplicas"),
        ("reader: {autoscaling: {enabled: true}, resources: {requests: null}}", "requests.cpu"),
        ("serviceMonitor: {enabled: true}", "needs credentials"),
        ("{serviceMonitor: {enabled: true, token: {secret: s}}, tls: {secret: tls}}", "serverName"),
    ],
)
def test_bad_values_are_refused(values, text, complaint):
    done = call("helm", "template", CHART, *values(PLAIN, text))
    assert done.returncode != 0 and complaint in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("limit", "percent", "budget"),
    [
        ("8Gi", 50, 4 << 30),
        ("1.5Gi", 50, 768 << 20),
        ("1000Mi", 60, 600 << 20),
        ("1Ti", 75, 768 << 30),
        ("2G", 70, 1_400_000_000),
        ("500M", 60, 300_000_000),
        (4_000_000_001, 90, 3_600_000_000),
    ],
)
def test_the_budget_is_a_share_of_each_roles_limit(render, limit, percent, budget):
    manifests = render(
        PLAIN, json.dumps({"memoryPercent": percent, "reader": {"resources": {"limits": {"memory": limit}}}})
    )
    assert variables(manifests, "reader")["SNAPFLIGHT_MEMORY"] == str(budget)
    assert variables(manifests, "writer")["SNAPFLIGHT_MEMORY"] == str((4 << 30) * percent // 100)


def test_the_config_survives_as_toml_and_a_change_restarts_the_pods(render):
    source = {
        "name": "b",
        "push": True,
        "kafka_topics": [r"b\.shop\..*", "\"<é>'"],
        "kafka_property": {"a.b": 50_000_000},
    }
    config = {"sources": [{"name": "a", "primary_key": {}}, source], "hot": {"b.shop.invoices": 7}}
    before, after = render(PLAIN), render(PLAIN, json.dumps({"config": config}))
    written = tomllib.loads(after["ConfigMap/snapflight"]["data"]["snapflight.toml"], parse_float=str)
    assert written == yaml.safe_load(LEAST)["config"] | config | {"log_format": "json"}
    assert [port["name"] for port in after["Service/snapflight-writer"]["spec"]["ports"]] == ["grpc", "push"]
    for role in ("writer", "reader"):
        assert len({template(own, role)["metadata"]["annotations"]["checksum/config"] for own in (before, after)}) == 2


@pytest.mark.parametrize(
    ("texts", "reads"), [([SERVING, EVERYTHING], ["reader"]), ([OPEN], ["writer"])], ids=["all", "open"]
)
def test_each_service_reaches_its_pods(render, texts, reads):
    manifests = render(*texts)
    roles = sorted({"writer", *reads})
    for suffix, expected in {"": reads, "-headless": reads, "-writer": ["writer"], "-status": roles}.items():
        spec = manifests[f"Service/snapflight{suffix}"]["spec"]
        labels = {role: template(manifests, role)["metadata"]["labels"] for role in roles}
        assert [role for role in roles if spec["selector"].items() <= labels[role].items()] == expected
        for role in expected:
            ports = {port["name"] for port in container(manifests, role)["ports"]}
            assert {port["targetPort"] for port in spec["ports"]} <= ports


def test_each_role_has_its_own_account_and_secrets(render):
    manifests = render(SERVING, EVERYTHING)
    for role, account, level, secrets in [
        ("writer", "snapflight-writer", "debug", ["aws", "kafka"]),
        ("reader", "readers", "info", ["aws"]),
    ]:
        pod, own = template(manifests, role)["spec"], container(manifests, role)
        assert pod["serviceAccountName"] == account
        assert ("annotations" in manifests[f"ServiceAccount/{account}"]["metadata"]) == (role == "writer")
        assert variables(manifests, role)["SNAPFLIGHT_LOG"] == level
        assert [source["secretRef"]["name"] for source in own["envFrom"]] == secrets
        assert pod["enableServiceLinks"] is False and own["securityContext"]["readOnlyRootFilesystem"]
        assert not any("subPath" in mount for mount in own["volumeMounts"])


def test_the_autoscaler_alone_counts_the_readers_and_each_pod_is_scraped_once(render):
    assert render(PLAIN)["Deployment/snapflight-reader"]["spec"]["replicas"] == 2
    manifests = render(SERVING, EVERYTHING)
    target = manifests["HorizontalPodAutoscaler/snapflight-reader"]["spec"]["scaleTargetRef"]
    assert "replicas" not in manifests[f"{target['kind']}/{target['name']}"]["spec"]
    wanted = manifests["ServiceMonitor/snapflight"]["spec"]["selector"]["matchLabels"].items()
    scraped = [name for name, own in manifests.items() if wanted <= own["metadata"]["labels"].items()]
    assert scraped == ["Service/snapflight-status"]


class Pod:
    """The binary as a kubelet would run it, with its volumes under `root` and its ports on loopback."""

    def __init__(self, stack, manifests, role, secrets, root, env):
        self.spec, self.container = template(manifests, role)["spec"], container(manifests, role)
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume, folder, files = volumes[mount["name"]], Path(f"{root}{mount['mountPath']}"), {}
            if source := volume.get("configMap"):
                files = manifests[f"ConfigMap/{source['name']}"]["data"]
            if source := volume.get("secret"):
                files = {item["path"]: secrets[source["secretName"]][item["key"]] for item in source["items"]}
            folder.mkdir(parents=True)
            for name, text in files.items():
                (folder / name).write_text(text)
        self.ports = {port["name"]: free_port() for port in self.container["ports"]}
        moved = {f"0.0.0.0:{own['containerPort']}": self.ports[own["name"]] for own in self.container["ports"]}
        arguments = [
            re.sub(r"0\.0\.0\.0:\d+", lambda found: f"127.0.0.1:{moved[found[0]]}", own).replace("=/", f"={root}/")
            for own in self.container["args"]
        ]
        self.process = start(
            stack, arguments, variables(manifests, role) | env | {"TMPDIR": f"{root}/tmp"}, root / "log"
        )

    def passes(self, name):
        assert self.process.poll() is None
        probe, trust = self.container[name]["httpGet"], None
        if probe["scheme"] == "HTTPS":
            # A kubelet checks no certificate, and has none of its own.
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
        return get(self.ports[probe["port"]], probe["path"], trust) == 200


@pytest.fixture
def secrets():
    certificate, key = loopback_certificate()
    access = f'[[principals]]\nname = "ops"\ntoken = "{TOKEN}"\nrights = ["admin"]'
    return {
        "access": {"access.toml": access, "principals.toml": access},
        "tls": {"tls.crt": certificate, "tls.key": key},
        "clients": {"ca.crt": loopback_certificate()[0]},
    }


@pytest.fixture
def pod(lake, s3, secrets, tmp_path):
    lake.with_invoices()
    s3.upload(lake.exports)
    s3.upload(lake.changes)

    def ready(manifests, role, env=None):
        started = Pod(stack, manifests, role, secrets, tmp_path / role, s3.env | (env or {}))
        eventually(lambda: started.passes("readinessProbe"))
        assert started.passes("livenessProbe")
        return started

    with ExitStack() as stack:
        yield ready


@pytest.mark.parametrize(
    "texts", [[PLAIN], ["allowUnauthenticated: true"], ["tls: {secret: tls}", MUTUAL]], ids=["tokens", "open", "mutual"]
)
def test_both_roles_pass_their_probes_in_whichever_order_they_start(render, pod, texts):
    manifests = render(*texts)
    pods = [pod(manifests, role) for role in ("reader", "writer")]
    assert all(own.passes("readinessProbe") for own in pods)


def test_a_reader_serves_what_the_writer_ingests_and_both_drain_in_time(render, pod, secrets):
    manifests, certificate = render(SERVING), secrets["tls"]["tls.crt"]
    writer, reader = pod(manifests, "writer"), pod(manifests, "reader")

    def ask(own, token=TOKEN, **request):
        options = flight.FlightCallOptions(timeout=60, headers=[(b"authorization", f"Bearer {token}".encode())])
        with flight.connect(f"grpc+tls://127.0.0.1:{own.ports['grpc']}", tls_root_certs=certificate.encode()) as client:
            return client.do_get(flight.Ticket(json.dumps(request, default=str)), options).read_all()

    def statuses(own):
        return sorted(ask(own, table="shop.invoices", at=hour(9))["status"].to_pylist())

    eventually(lambda: statuses(reader) == ["draft", "sent", "sent"])
    with pytest.raises(flight.FlightUnauthenticatedError):
        ask(reader, token="a-token-of-no-principal", table="shop.invoices")
    with pytest.raises(flight.FlightUnauthorizedError, match="is a reader"):
        ask(reader, sql="create table notes (id int)")
    ask(writer, sql="create table notes (id int)")

    trust = ssl.create_default_context(cadata=certificate)
    for own in (writer, reader):
        assert [get(own.ports["status"], "/metrics", trust, token) for token in (None, TOKEN)] == [401, 200]
        own.process.send_signal(signal.SIGTERM)
        eventually(lambda own=own: not own.passes("readinessProbe"))
        assert statuses(own) == ["draft", "sent", "sent"]
    for own in (writer, reader):
        assert own.spec["terminationGracePeriodSeconds"] > 2 + 5
        assert own.process.wait(own.spec["terminationGracePeriodSeconds"]) == 0


def test_the_documented_policies_are_enough_for_each_role(render, pod, lake, s3, tmp_path):
    need("minio")
    s3.upload(lake.changes.rename(lake.changes.with_name("topics")))
    sts = boto3.client(
        "sts",
        KEYS["AWS_REGION"],
        endpoint_url=s3.client.meta.endpoint_url,
        aws_access_key_id=KEYS["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=KEYS["AWS_SECRET_ACCESS_KEY"],
    )
    config = {"state": "s3://lake/snapflight", "changes": "s3://lake/topics", "poll_interval": "50ms"}
    manifests = render(json.dumps({"allowUnauthenticated": True, "config": config}))
    for role, policy in zip(("writer", "reader"), examples("aws.md", "json"), strict=True):
        keys = sts.assume_role(RoleArn=f"arn:aws:iam::111122223333:role/{role}", RoleSessionName=role, Policy=policy)
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        env = dict(
            zip(names, map(keys["Credentials"].get, ("AccessKeyId", "SecretAccessKey", "SessionToken")), strict=True)
        )
        confined = boto3.client(
            "s3",
            KEYS["AWS_REGION"],
            endpoint_url=s3.client.meta.endpoint_url,
            **{name.lower(): value for name, value in env.items()},
        )
        with pytest.raises(confined.exceptions.ClientError, match="AccessDenied"):
            confined.put_object(Bucket="lake", Key="exports/x" if role == "writer" else "snapflight/sources/x")
        client = {"SNAPFLIGHT_SERVER": f"grpc://127.0.0.1:{pod(manifests, role, env).ports['grpc']}"}
        for command in (f"pin create {role}", f"pin drop {role}", "hot keep shop.invoices 1", "get shop.invoices"):
            done = run(*command.split(), env=client)
            assert done.returncode == 0, done.stderr
        assert "paid" in done.stdout
        file = tmp_path / role / "etc/snapflight/config/snapflight.toml"
        done = run("doctor", "--config", file, f"--reader={str(role == 'reader').lower()}", env=s3.env | env)
        assert done.returncode == 0, done.stdout + done.stderr
