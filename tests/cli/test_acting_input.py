"""What the commands that act refuse, or make of their input, before they turn to any server."""

import codecs
import json

import pytest
import yaml
from typer.testing import CliRunner

from vacate.cli.acting.asking import eviction
from vacate.cli.acting.manifests import read_intents
from vacate.cli.acting.screen import Line, Screen
from vacate.cli.common import Output, print_json
from vacate.cli.main import app
from vacate.cli.requests import owner_of
from vacate.errors import VacateError

MANIFEST = """\
apiVersion: lifecycle.k8s.io/v1alpha1
kind: EvictionRequest
metadata: {name: "007", namespace: shop, labels: {a: b}}
spec:
  requester: acme.io/ops
  intent: Eviction
  target:
    pod: {name: cart-0, uid: 0b6f0000-0000-4000-8000-000000000001}
"""
DOCUMENT = yaml.safe_load(MANIFEST)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["drain", "n1"], "say which cluster with --cluster; the configuration has a, b"),
        (["drain", "--cluster=a"], "exactly one of NODE"),
        (["drain", "--cluster=a", "n1", "-l", "x=y"], "exactly one of NODE"),
        (["drain", "--cluster=a", "-l", ""], "an empty selector would match everything"),
        (["drain", "--cluster=a", "n1", "--pod-selector", " "], "an empty selector"),
        (["drain", "--cluster-selector=", "n1"], "would match every cluster"),
        (["drain", "--cluster-selector=regoin!=eu", "n1"], "no cluster has the label 'regoin'"),
        (["drain", "--cluster=a", "n1", "--dry-run=maybe"], "--dry-run"),
        (["drain", "--cluster=a", "n1", "--max-nodes=0"], "maxNodes"),
        (["drain", "--cluster=a", "n1", "--no-wait", "--exec=true"], "--no-wait"),
        (["drain", "--cluster=a", "n1", "--grace-period=0"], "at least 1"),
        (["drain", "--cluster=a", "n1", "--timeout=10"], "--timeout: invalid duration"),
        (["drain", "--cluster=a", "n1", "--override=Everything"], "OptOut"),
        (["plan", "--cluster=c", "n1"], "unknown cluster 'c'"),
        (["request", "--cluster=a", "cart-0"], "needs its namespace"),
        (["request", "--cluster=a", "-n", "shop", "--owner=cart"], "is not KIND/NAME"),
        (["request", "--cluster=a", "-n", "shop", "pod/Cart"], "target.pod.name: must be"),
        (["request", "--cluster=a", "-n", "shop"], "give either"),
        (["request", "--cluster=a", "-l", "app=cart"], "namespace is required"),
        (["request", "--cluster=a", "s/a", "s/b", "--name=x"], "--name goes with one pod"),
        (["request", "--cluster=a", "s/a", "--expires=2030-01-01T00:00"], "a time with a zone"),
        (["request", "--cluster=a", "s/a", "--deadline=2020-01-01T00:00Z"], "not in the future"),
        (["request", "--cluster=a", "s/a", "--requester=me"], "needs a domain prefix"),
        (["pause", "--cluster=a", "--requester=a.io/b"], "not both"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(tmp_path, arguments, cause):
    config = tmp_path / "vacate.yaml"
    clusters = [{"name": name, "labels": {"region": "eu"}} for name in "ab"]
    servers = {
        "kafka": {"bootstrapServers": "127.0.0.1:0"},
        "postgres": {"url": "postgresql://127.0.0.1:0/x"},
    }
    config.write_text(json.dumps(servers | {"clusters": clusters}))
    error = CliRunner().invoke(app, [*arguments, "--config", str(config)]).exception
    assert isinstance(error, VacateError) and cause in str(error)


def test_a_default_name_follows_the_target_and_not_its_spelling():
    def name(**nodes):
        return eviction("a", "acme.io/ops", None, {"nodes": nodes}, {}).name

    assert name(names=["n1", "n2"]) == name(names=["n2", "n1"], maxNodes=1) != name(names=["n1", "n3"])
    assert name(selector="a=b,c=d") == name(selector="c in (d), a==b") != name(selector="a=b,c!=d")
    assert name(names=["n1"]) == "drain-n1" != name(names=["n1"], podSelector="a=b")


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode(),
        codecs.BOM_UTF8 + f"# a comment\n---\n{MANIFEST}---\n".replace("\n", "\r\n").encode(),
        MANIFEST.replace('"007"', "007").encode("utf-16"),
        f"{MANIFEST}status: {{observedGeneration: 1}}\n---\n{MANIFEST}".encode(),
        json.dumps({"kind": "List", "items": [DOCUMENT]}, indent="\t").encode(),
        json.dumps(
            {
                "apiVersion": "vacate.dev/v1alpha1",
                "kind": "EvictionRequestList",
                "items": [{key: DOCUMENT[key] for key in ("metadata", "spec")}],
            }
        ).encode(),
    ],
)
def test_a_manifest_means_the_same_however_it_is_saved(tmp_path, content):
    (tmp_path / "a.yml").write_bytes(content)
    (tmp_path / "README.md").write_text("not: [a manifest")
    (intent,) = read_intents([tmp_path], "a", None)
    assert (intent.name, intent.requester, intent.intent) == ("shop/007", "acme.io/ops", "Eviction")
    assert intent.target.pod.model_dump() == {"namespace": "shop"} | DOCUMENT["spec"]["target"]["pod"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("kind: EvictionRequest", "kind: Pod", "kind: must be EvictionRequest, not Pod"),
        ("v1alpha1", "v2", "apiVersion: should be"),
        ("uid:", "UID:", "spec.target.pod.uid: required"),
        ("acme.io/ops", "ops", "spec.requester: 'ops' needs a domain prefix"),
        ("cart-0", "cart-1", "metadata.name: shop/007 is also in"),
        (MANIFEST, "just words", "must be an object"),
    ],
)
def test_a_bad_manifest_is_named_with_its_field(tmp_path, old, new, cause):
    (path := tmp_path / "a.yaml").write_text(f"{MANIFEST}---\n{MANIFEST.replace(old, new)}")
    with pytest.raises(VacateError) as error:
        read_intents([path], "a", None)
    assert str(error.value).startswith(f"{path}, document 2: {cause}")


def test_plain_progress_prints_each_change_once_and_no_escape_sequence(capsys):
    screen = Screen(Output.TEXT)
    for text, tally in [("waits", "1"), ("waits", "2"), ("[red]\x1b[2J", "")]:
        screen.show([Line("n1", text, tally)])
    assert capsys.readouterr().out == "n1: waits (1)\nn1: [red]\\x1b[2J\n"


def test_progress_on_a_terminal_is_cut_to_its_height_and_left_in_full(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LINES", "5")
    screen = Screen(Output.TEXT)
    screen.show([Line(f"n{number}", "Draining") for number in range(8)])
    drawn = capsys.readouterr().out
    assert "n2: Draining" in drawn and "5 more lines" in drawn and "n7" not in drawn
    screen.close()
    screen.close()
    assert capsys.readouterr().out.count("n7: Draining") == 1


@pytest.mark.parametrize("kind", ["Deployment", "deploy", "deployments", "deployment.apps"])
def test_an_owner_may_be_spelt_as_kubectl_spells_it(kind):
    assert (owner_of(f"{kind}/cart"), owner_of("Rollout/cart")) == ("Deployment/cart", "Rollout/cart")


def test_json_carries_control_characters_without_sending_them_to_the_terminal(capsys):
    result = {"reason": "\x1b[2J \x9b2J \u202e"}
    print_json(result)
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable() and json.loads(printed) == result
