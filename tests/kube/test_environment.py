"""What the machine's environment adds to a request to an API server."""

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from vacate.config.settings import Cluster
from vacate.kube.api import ClusterApi


def answering(name):
    async def handle(request):
        return web.Response(text=f"{name} {request.headers.get('Authorization')}")

    return RawTestServer(handle)


def cluster_at(address, directory, user):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": address}}],
        "users": [{"name": "c", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    (kubeconfig := directory / "kubeconfig").write_text(yaml.safe_dump(document))
    return ClusterApi(Cluster(name="c", kubeconfig=str(kubeconfig)))


async def ask(server, directory, user):
    async with cluster_at(str(server.make_url("")), directory, user) as api:
        return (await api.get("/version")).decode()


@pytest.mark.parametrize(("user", "sent"), [({"token": "t"}, "Bearer t"), ({}, None)])
async def test_a_password_in_netrc_is_not_sent(tmp_path, monkeypatch, user, sent):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "*")
    async with answering("server") as server:
        assert await ask(server, tmp_path, user) == f"server {sent}"


@pytest.mark.parametrize(("exempt", "answerer"), [("example.com", "proxy"), ("127.0.0.1", "server")])
async def test_the_proxy_variables_are_honoured(tmp_path, monkeypatch, exempt, answerer):
    async with answering("server") as server, answering("proxy") as proxy:
        monkeypatch.setenv("http_proxy", str(proxy.make_url("")))
        monkeypatch.setenv("no_proxy", exempt)
        assert await ask(server, tmp_path, {"token": "t"}) == f"{answerer} Bearer t"


async def test_an_ipv6_address_is_exempt_without_its_brackets(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "::1")
    async with cluster_at("https://[::1]:6443", tmp_path, {}) as api:
        assert (await api.ready()).options["proxy"] is None
