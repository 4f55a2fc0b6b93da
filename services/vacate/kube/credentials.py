"""Finds a cluster's address and credentials, and keeps its token fresh."""

import asyncio
from typing import Any

import aiohttp
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from vacate.config.settings import Cluster
from vacate.errors import UnavailableError, VacateError

_REFRESH_SECONDS = 30


class Transport:
    """An HTTP session to one API server."""

    def __init__(self, configuration: Configuration, loader: Any) -> None:
        self._configuration, self._loader = configuration, loader
        rest = RESTClientObject(configuration)
        self.session: aiohttp.ClientSession = rest.pool_manager
        self.host: str = str(configuration.host).rstrip("/")
        self.options: dict[str, Any] = {"proxy": rest.proxy, "server_hostname": rest.server_hostname}
        self.headers: dict[str, str] = {}
        self.refreshed_at = -float("inf")

    @property
    def is_due(self) -> bool:
        return asyncio.get_running_loop().time() - self.refreshed_at > _REFRESH_SECONDS

    async def refresh(self) -> None:
        # The library runs an exec plugin once, and again only if it is asked to load again.
        if self._loader and self.headers:
            try:
                await self._loader.load_and_set(self._configuration)
            except Exception as error:
                raise UnavailableError(f"cannot renew the credentials: {_first_line(error)}") from None
        settings = await self._configuration.auth_settings()
        self.headers = {"User-Agent": "vacate", "Accept": "application/json", "Accept-Encoding": "identity"}
        self.headers |= {entry["key"]: entry["value"] for entry in settings.values() if entry["value"]}
        self.refreshed_at = asyncio.get_running_loop().time()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


async def open_transport(cluster: Cluster) -> Transport:
    if not cluster.has_credentials:
        raise VacateError(
            f"cluster {cluster.name} has no kubeconfig, context or inCluster in the configuration"
        )
    if cluster.kubeconfig and not cluster.kubeconfig.is_file():
        raise VacateError(f"cluster {cluster.name}: there is no kubeconfig at {cluster.kubeconfig}")
    configuration, loader = Configuration(), None
    try:
        if cluster.in_cluster:
            load_incluster_config(configuration)
        else:
            path = str(cluster.kubeconfig) if cluster.kubeconfig else None
            loader = await load_kube_config(path, cluster.context, configuration, persist_config=False)
        return Transport(configuration, loader)
    except Exception as error:
        # A plugin that asks an identity provider can fail for a while; a wrong file stays wrong.
        kind = UnavailableError if str(error).startswith("exec:") else VacateError
        raise kind(f"cluster {cluster.name}: cannot load its credentials: {_first_line(error)}") from None
