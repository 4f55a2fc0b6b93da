"""A Kubernetes control plane: etcd, the API server, the scheduler and the controllers."""

import base64
import json
import secrets
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from vacate.errors import VacateError
from vacate.sandbox.endpoint import Endpoint
from vacate.sandbox.launcher import Ports, Program
from vacate.sandbox.layout import Layout, write_private
from vacate.sandbox.tools import Tools, run

_CRD_FOLDER = Path(__file__).parents[1] / "kube" / "crds"
_CRD_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

# Node lifecycle and pod garbage collection stay off: a node is whatever its Node object says.
_CONTROLLERS = (
    "deployment,replicaset,replicationcontroller,statefulset,daemonset,job,disruption,namespace,"
    "garbagecollector,resourcequota,clusterrole-aggregation,pvc-protection,pv-protection,"
    "horizontalpodautoscaling"
)
# Each has a name of its own so that the audit log tells them apart.
_USERS = ("admin", "scheduler", "controller-manager", "kubelet")
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}
_SERVING = "--bind-address=127.0.0.1 --tls-cert-file=tls.crt --tls-private-key-file=tls.key --profiling=false"

# Spends memory to save CPU, which the servers share with whatever is being measured.
_GO_RUNTIME = {"GOGC": "300"}


@dataclass(frozen=True)
class ControlPlane:
    name: str
    users: dict[str, Endpoint]
    storage_and_api: list[Program]
    controllers: list[Program]


def prepare(layout: Layout, tools: Tools, ports: Ports, name: str) -> ControlPlane:
    folder = layout.make_folder(name)
    certificate = _make_keys(tools.bin / "openssl", folder)
    api_port = ports.take()
    users = {user: Endpoint(api_port, certificate, secrets.token_hex(16)) for user in _USERS}
    tokens = (f"{endpoint.token},{user},{user},system:masters\n" for user, endpoint in users.items())
    (folder / "tokens.csv").write_text("".join(tokens))
    (folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
    etcd_url, peer_url = f"http://127.0.0.1:{ports.take()}", f"http://127.0.0.1:{ports.take()}"

    etcd = Program(
        name=f"{name}/etcd",
        command=[
            str(tools.bin / "etcd"),
            *f"""--data-dir=etcd --logger=zap --listen-client-urls={etcd_url}
            --advertise-client-urls={etcd_url} --listen-peer-urls={peer_url}
            --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}""".split(),
        ],
        folder=str(folder),
        environment=_GO_RUNTIME,
        ready_line="serving client traffic",
    )
    api = Program(
        name=f"{name}/apiserver",
        command=[
            str(tools.bin / "kube-apiserver"),
            f"--audit-log-path={layout.audit_log(name)}",
            *f"""{_SERVING} --secure-port={api_port} --etcd-servers={etcd_url}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --token-auth-file=tokens.csv
            --service-account-issuer=https://{name}.sandbox.invalid
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
            --audit-policy-file=audit-policy.json --audit-log-maxsize=2000
            --shutdown-watch-termination-grace-period=1s""".split(),
        ],
        folder=str(folder),
        environment=_GO_RUNTIME,
        after=[etcd.name],
        ready_url=(users["admin"], "/readyz"),
    )

    def controller(user: str, health_path: str, *options: str) -> Program:
        write_kubeconfig(folder / f"{user}.kubeconfig", {name: users[user]})
        port = ports.take()
        common = f"""{_SERVING} --secure-port={port} --kubeconfig={user}.kubeconfig --leader-elect=false
            --kube-api-qps=500 --kube-api-burst=1000"""
        return Program(
            name=f"{name}/{user}",
            command=[str(tools.bin / f"kube-{user}"), *common.split(), *options],
            folder=str(folder),
            environment=_GO_RUNTIME,
            ready_url=(Endpoint(port, certificate), health_path),
        )

    manager = controller(
        "controller-manager",
        "/healthz",
        f"--controllers={_CONTROLLERS}",
        "--flex-volume-plugin-dir=plugins",
        "--horizontal-pod-autoscaler-sync-period=1s",
    )
    return ControlPlane(name, users, [etcd, api], [controller("scheduler", "/readyz"), manager])


def prepare_kubelet(layout: Layout, planes: list[ControlPlane]) -> Program:
    folder = layout.make_folder("kubelet")
    clusters = {plane.name: plane.users["kubelet"] for plane in planes}
    (folder / "clusters.json").write_bytes(msgspec.json.encode(clusters))
    return Program(
        name="kubelet",
        command=[sys.executable, "-u", "-m", "vacate.sandbox.kubelet", "clusters.json"],
        folder=str(folder),
        ready_line="kubelet started",
    )


def _make_keys(openssl: Path, folder: Path) -> str:
    """Write the keys for TLS and for service accounts, and return the self-signed certificate."""
    run([openssl, *["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "accounts.key"]], folder)
    request = """req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc
        -keyout tls.key -out tls.crt -days 3650 -subj /CN=vacate-sandbox
        -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=critical,CA:TRUE
        -addext keyUsage=critical,digitalSignature,keyCertSign -addext subjectKeyIdentifier=hash"""
    run([openssl, *request.split()], folder)
    return (folder / "tls.crt").read_text()


def write_kubeconfig(path: Path, contexts: dict[str, Endpoint]) -> None:
    def cluster(endpoint: Endpoint) -> dict[str, str]:
        authority = base64.b64encode(endpoint.certificate.encode()).decode()
        return {"server": endpoint.url, "certificate-authority-data": authority}

    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts)),
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [{"name": name, "cluster": cluster(endpoint)} for name, endpoint in contexts.items()],
        "users": [{"name": name, "user": {"token": endpoint.token}} for name, endpoint in contexts.items()],
    }
    write_private(path, yaml.safe_dump(document, sort_keys=False).encode())


def install_crds(plane: ControlPlane) -> None:
    """Create vacate's CRDs, and wait until the cluster serves them."""
    admin = plane.users["admin"]
    files = sorted(_CRD_FOLDER.glob("*.yaml"))
    crds = [crd for file in files for crd in yaml.safe_load_all(file.read_bytes()) if crd]
    for crd in crds:
        status, body = admin.call("POST", _CRD_PATH, json.dumps(crd).encode())
        if status != 201:
            raise VacateError(f"{plane.name} refused the CRD {crd['metadata']['name']}: {body.decode()}")
    deadline = time.monotonic() + 60
    for name in (crd["metadata"]["name"] for crd in crds):
        while not _is_established(admin, name):
            if time.monotonic() > deadline:
                raise VacateError(f"the CRD {name} was not established in {plane.name} within 60 s")
            time.sleep(0.05)


def _is_established(admin: Endpoint, crd: str) -> bool:
    conditions = json.loads(admin.call("GET", f"{_CRD_PATH}/{crd}")[1])["status"].get("conditions") or []
    return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)
