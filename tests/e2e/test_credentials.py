"""Tokens that expire or are rotated, against the real API server."""

import base64
import json
import sys
from urllib.parse import urlsplit

import pytest
import yaml
from kubernetes_asyncio.config import incluster_config

from tests.support.waiting import eventually
from vacate.config.settings import Cluster
from vacate.errors import UnavailableError
from vacate.kube import credentials
from vacate.kube.api import ClusterApi

PLUGIN = """
import json, sys, time
expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + int(sys.argv[2])))
token = open(sys.argv[1]).read() or sys.exit("the provider is down")
kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps(kind | {"status": {"token": token, "expirationTimestamp": expiry}}))
"""


@pytest.fixture
async def tokens(cluster, ns):
    for name in ("old", "new"):
        await cluster.create("serviceaccounts", {"metadata": {"name": name}}, ns)
    return {name: await cluster.token(ns, name) for name in ("old", "new")}


async def who(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = json.loads(await api.write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review))
    return answer["status"]["userInfo"]["username"].rpartition(":")[2]


async def until_it_is(api, name):
    async def is_it():
        return await who(api) == name

    # Sooner than the refresh that is due in any case.
    await eventually(is_it, 20)


def with_plugin(sandbox, folder, lifetime):
    document, arguments = (
        yaml.safe_load(sandbox.kubeconfig.read_bytes()),
        [str(folder / "token"), str(lifetime)],
    )
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    document["users"][0]["user"] = {"exec": plugin | {"args": ["-ISc", PLUGIN, *arguments]}}
    (folder / "kubeconfig").write_text(yaml.safe_dump(document))
    return ClusterApi(Cluster(name="c", kubeconfig=folder / "kubeconfig", context="cluster-1"))


async def test_an_exec_token_is_renewed_as_it_expires_on_the_same_session(sandbox, tokens, tmp_path):
    (tmp_path / "token").write_text(tokens["old"])
    async with with_plugin(sandbox, tmp_path, 2) as api:
        assert await who(api) == "old"
        session = (await api.ready()).session
        (tmp_path / "token").write_text("")
        with pytest.raises(UnavailableError, match=r"cannot renew .* the provider is down"):
            await until_it_is(api, "nobody")
        (tmp_path / "token").write_text(tokens["new"])
        assert await who(api) == "new"
        assert (await api.ready()).session is session


async def test_a_token_that_is_still_good_outlasts_its_plugins_failure(
    sandbox, tokens, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "_REFRESH_SECONDS", -1)
    (tmp_path / "token").write_text(tokens["old"])
    async with with_plugin(sandbox, tmp_path, 200) as api:
        assert await who(api) == "old"
        (tmp_path / "token").write_text("")
        assert await who(api) == "old"
        (tmp_path / "token").write_text(tokens["new"])
        assert await who(api) == "new"


async def test_a_pods_token_file_is_followed_through_rotation(
    sandbox, cluster, tokens, tmp_path, monkeypatch
):
    server, token = urlsplit(cluster.server), tmp_path / "token"
    authority = yaml.safe_load(sandbox.kubeconfig.read_bytes())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(authority["certificate-authority-data"]))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    token.write_text("one-that-has-expired")
    async with ClusterApi(Cluster(name="c", inCluster=True)) as api:
        assert (await api.request("GET", "/api")).code == 401
        monkeypatch.setattr(credentials, "_REFRESH_SECONDS", 0.1)
        token.write_text(tokens["old"] + "\n")
        assert await who(api) == "old"
        session = (await api.ready()).session
        token.write_text(tokens["new"])
        await until_it_is(api, "new")
        assert (await api.ready()).session is session
