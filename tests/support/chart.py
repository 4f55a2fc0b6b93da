"""The Helm chart, and the service account that it makes."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from vacate.sandbox import tools
from vacate.sandbox.layout import write_private

CHART = Path(__file__).parents[2] / "deploy/chart"
NAMESPACE = "vacate-system"
ALL_ACCESS = {
    "layout": "access",
    "access": {"modes": ["crd", "native"]},
    "surge": {"enabled": True},
    "descheduler": {"enabled": True},
    "crds": {"install": False},
}
_granted = set()


class CommandError(Exception):
    pass


def run(*command, stdin=None):
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    if result.returncode:
        raise CommandError(result.stdout + result.stderr)
    return result.stdout


def helm(*arguments, values):
    """For the commands that need no cluster, so it is given none."""
    # A fetch runs an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        program = thread.submit(tools.fetch_program, "helm", tools.HELM).result()
    return run(program, *arguments, "--kubeconfig=/dev/null", "--values=-", stdin=json.dumps(values))


def render(values, namespace=NAMESPACE):
    text = helm("template", "vacate", CHART, f"--namespace={namespace}", values=values)
    return [document for document in yaml.safe_load_all(text) if document]


def kubectl(sandbox, context, *arguments, objects=()):
    options = [f"--kubeconfig={sandbox.kubeconfig}", f"--context={context}", "--cache-dir="]
    stdin = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
    return run(sandbox.kubectl, *options, *arguments, stdin=stdin)


def grant(sandbox, path, values, namespace, contexts):
    """Install the chart's account, and write a kubeconfig like the sandbox's that has its tokens."""
    objects = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}]
    objects += render(values, namespace)
    document = yaml.safe_load(sandbox.kubeconfig.read_bytes()) | {"users": []}
    document["contexts"] = [entry for entry in document["contexts"] if entry["name"] in contexts]
    for entry in document["contexts"]:
        name = entry["context"]["user"] = entry["name"]
        kubectl(sandbox, name, "apply", "--server-side", "--validate=false", "-f-", objects=objects)
        token = kubectl(sandbox, name, "create", "token", "vacate", "-n", namespace, "--duration=24h")
        document["users"].append({"name": name, "user": {"token": token.strip()}})
    write_private(path, yaml.safe_dump(document).encode())
    return path


def account_kubeconfig(sandbox):
    """Made once in a process, so that the role is that of today's chart."""
    path = sandbox.directory / "data/chart-kubeconfig"
    if path not in _granted or not path.exists():
        _granted.add(grant(sandbox, path, ALL_ACCESS, NAMESPACE, sandbox.contexts))
    return path


def alert_rules():
    groups = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]
