"""Fetches what a policy needs from a cluster and from Prometheus."""

import asyncio
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp
import msgspec

from vacate.descheduler.policy import Policy, Prometheus, SecretReference
from vacate.errors import VacateError
from vacate.kube.api import ClusterApi, Resource
from vacate.kube.snapshots import paths_of, read_lists
from vacate.placement.objects import NodeMetrics, PodMetrics

TOKEN_KEY = "prometheusAuthToken"
MAX_ANSWER_BYTES = 32 << 20
_SECRETS = Resource("v1", "secrets")
_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=5)
# With these codes, Prometheus' own account of a bad query is in the body.
_ANSWERED = (200, 400, 422)


@dataclass
class Fetched:
    lists: dict[str, list[msgspec.Raw]]
    query_results: dict[str, bytes | VacateError] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


async def fetch(api: ClusterApi, policy: Policy) -> Fetched:
    """A source of metrics that is down stops only the plugins that use it."""
    needs = policy.needs
    metrics = needs.kinds & {NodeMetrics, PodMetrics}
    results = await asyncio.gather(
        *(_result(api, policy.prometheus, query) for query in sorted(needs.queries))
    )
    fetched = Fetched({}, dict(zip(sorted(needs.queries), results, strict=True)))
    try:
        fetched.lists |= await read_lists(api, paths_of(metrics))
    except VacateError as error:
        fetched.problems.append(f"cannot read the metrics API (metrics.k8s.io) of {error}")
    # These come last, so that no wait for metrics makes them stale.
    fetched.lists |= await read_lists(api, paths_of(needs.kinds - metrics))
    return fetched


async def _result(api: ClusterApi, prometheus: Prometheus | None, query: str) -> bytes | VacateError:
    if prometheus is None:
        return VacateError("the policy's metricsProviders name no Prometheus")
    try:
        auth = prometheus.auth_token
        token = await _token(api, auth.secret_reference) if auth else None
        return await ask_prometheus(prometheus.url, query, token)
    except VacateError as error:
        return error


async def _token(api: ClusterApi, secret: SecretReference) -> str:
    about = f"Secret {secret.namespace}/{secret.name}"
    try:
        body = await api.get(_SECRETS.path(secret.namespace, secret.name))
    except VacateError as error:
        raise VacateError(f"cannot read {about}: {error}") from None
    if body is None:
        raise VacateError(f"{about} does not exist")
    token = msgspec.json.decode(body, type=_Secret).data.get(TOKEN_KEY, b"").decode(errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise VacateError(f"{about} has no token under the key {TOKEN_KEY}")
    return token


async def ask_prometheus(url: str, query: str, token: str | None) -> bytes:
    """The body of the answer. The token goes to this address only, so a redirect is not followed."""
    about = f"Prometheus at {urlsplit(url).netloc.rpartition('@')[2]}"
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT) as session,
            session.get(
                f"{url.rstrip('/')}/api/v1/query",
                params={"query": query},
                headers={"Authorization": f"Bearer {token}"} if token else {},
                allow_redirects=False,
            ) as response,
        ):
            if response.status not in _ANSWERED:
                raise VacateError(f"{about} answered {response.status}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise VacateError(f"{about} gave over {MAX_ANSWER_BYTES >> 20} MiB; narrow the query")
            return bytes(body)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # The library's own words may repeat the URL, and with it a password.
        cause = getattr(error, "certificate_error", None) or "no answer"
        raise VacateError(f"{about}: {cause}") from None
