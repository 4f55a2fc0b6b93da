"""Finds a cluster's address and credentials, and keeps its token fresh."""

import asyncio
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass
from weakref import WeakSet

import aiohttp
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from vacate.config.settings import Cluster
from vacate.errors import UnavailableError, VacateError

_REFRESH_SECONDS = 30.0
_PLUGIN_SECONDS = 30


class Transport:
    """An HTTP session to one API server."""

    def __init__(self, configuration: Configuration, loader: Any) -> None:
        self._configuration, self._loader = configuration, loader
        # aiohttp would look for a proxy in a thread before each request, and add the password in ~/.netrc.
        configuration.trust_env = False
        rest = RESTClientObject(configuration)
        self.session: aiohttp.ClientSession = rest.pool_manager
        self.host: str = str(configuration.host).rstrip("/")
        address = urlsplit(self.host)
        is_exempt = proxy_bypass(address.netloc) or proxy_bypass(address.hostname or "")
        proxy = rest.proxy or (None if is_exempt else getproxies().get(address.scheme))
        self.options: dict[str, Any] = {"proxy": proxy, "server_hostname": rest.server_hostname}
        self.headers: dict[str, str] = {}
        self.responses: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._due_at = -float("inf")

    async def close(self) -> None:
        """Closing only the session would leave a watch waiting for good, with no error and no timeout."""
        for response in list(self.responses):
            response.close()
        await self.session.close()

    @property
    def is_due(self) -> bool:
        return asyncio.get_running_loop().time() > self._due_at

    async def refresh(self) -> None:
        try:
            if self.headers:
                await self._load_again()
        except Exception as error:
            # An identity provider's outage need not be ours while the token lasts.
            if not 0 < self._seconds_left() < float("inf"):
                raise UnavailableError(f"cannot renew the credentials: {_first_line(error)}") from None
        settings = await self._configuration.auth_settings()
        self.headers = {"User-Agent": "vacate", "Accept": "application/json", "Accept-Encoding": "identity"}
        # A token file that a person saved ends with a newline.
        self.headers |= {
            entry["key"]: entry["value"].strip() for entry in settings.values() if entry["value"]
        }
        # Waiting for a 401 would cost the watches, which go with the session.
        pause = min(_REFRESH_SECONDS, max(self._seconds_left() / 2, 1))
        self._due_at = asyncio.get_running_loop().time() + pause

    async def _load_again(self) -> None:
        """The library runs an exec plugin, and reads a token file, only when it is asked to load."""
        if self._loader is None:
            load_incluster_config(self._configuration, try_refresh_token=False)
            return
        async with asyncio.timeout(_PLUGIN_SECONDS):
            await self._loader.load_and_set(self._configuration)

    def _seconds_left(self) -> float:
        expiry: datetime | None = getattr(self._loader, "exec_plugin_expiry", None)
        return (expiry - datetime.now(UTC)).total_seconds() if expiry else float("inf")


def _first_line(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"its exec plugin did not finish in {_PLUGIN_SECONDS} s"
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
            load_incluster_config(configuration, try_refresh_token=False)
        else:
            path = str(cluster.kubeconfig) if cluster.kubeconfig else None
            async with asyncio.timeout(_PLUGIN_SECONDS):
                loader = await load_kube_config(path, cluster.context, configuration, persist_config=False)
        return Transport(configuration, loader)
    except Exception as error:
        # A plugin that asks an identity provider can fail for a while; a wrong file stays wrong.
        passing = isinstance(error, TimeoutError) or str(error).startswith("exec:")
        kind = UnavailableError if passing else VacateError
        raise kind(f"cluster {cluster.name}: cannot load its credentials: {_first_line(error)}") from None
