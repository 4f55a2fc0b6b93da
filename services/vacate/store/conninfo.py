"""Reads a connection string by libpq's rules, which asyncpg follows only in part."""

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import unquote, urlencode

from vacate.errors import VacateError

_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_HOST = re.compile(r"(?:\[([^]]*)]|([^:]*))(?::(.*))?", re.DOTALL)
_PAIR = re.compile(r"\s*(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|(?!')(?:[^\s\\]|\\.)*)\s*", re.DOTALL)

_FOR_ASYNCPG = {
    *("user", "password", "passfile", "dbname", "service", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# Tuning that asyncpg has no switch for, and whose absence weakens nothing.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("client_encoding", "load_balance_hosts", "sslcompression", "sslsni"),
}
# Protection that asyncpg cannot give, so it may be preferred and not required.
_OPTIONAL_ONLY = ("channel_binding", "gssencmode")
_ENVIRONMENT = {
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "options": "PGOPTIONS",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
}


class ConnectionInfo(NamedTuple):
    # A URL for asyncpg for each host, to be tried in turn.
    urls: list[str]
    # For messages: it holds no secret.
    address: str
    timeout: float | None
    server_settings: dict[str, str]


def _fault(cause: str) -> VacateError:
    return VacateError(f"postgres.url: {cause}")


def _from_url(text: str) -> dict[str, str]:
    found = _URL.fullmatch(text)
    hosts = [_HOST.fullmatch(host) for host in found["hosts"].split(",")] if found else []
    if not found or not all(hosts):
        raise _fault("it cannot be parsed; percent-encode any @ or / in the password")
    keys = {key: found[key] or "" for key in ("user", "password", "dbname")}
    keys["host"] = ",".join(host[1] or host[2] or "" for host in hosts if host)
    keys["port"] = ",".join(host[3] or "" for host in hosts if host)
    for pair in filter(None, (found["query"] or "").split("&")):
        key, equals, value = pair.partition("=")
        if not equals:
            raise _fault("a parameter has no value; percent-encode any ? or & in the password")
        keys |= {"sslmode": "require"} if pair == "ssl=true" else {unquote(key): value}
    return {key: unquote(value) for key, value in keys.items()}


def _from_pairs(text: str) -> dict[str, str]:
    keys, position = {}, 0
    while position < len(text):
        if not (found := _PAIR.match(text, position)):
            raise _fault("it cannot be parsed; put a value with spaces in single quotes")
        value = found[2][1:-1] if found[2].startswith("'") else found[2]
        keys[found[1]], position = re.sub(r"(?s)\\(.)", r"\1", value), found.end()
    return keys


def _servers(keys: dict[str, str]) -> list[tuple[str, str]]:
    if "hostaddr" in keys and keys.setdefault("host", keys["hostaddr"]) != keys.pop("hostaddr"):
        raise _fault("give host or hostaddr, not both")
    hosts, ports = keys.pop("host", "").split(","), keys.pop("port", "").split(",")
    if not all(port == "" or (port.isascii() and port.isdecimal() and int(port) < 65536) for port in ports):
        raise _fault("it cannot be parsed: a port is not a number up to 65535")
    if len(ports) not in (1, len(hosts)):
        raise _fault(f"it has {len(ports)} ports for {len(hosts)} hosts")
    bracketed = [f"[{host}]" if ":" in host and not host.startswith("/") else host for host in hosts]
    return list(zip(bracketed, ports * len(hosts), strict=False))


def parse(text: str) -> ConnectionInfo:
    """A URL, or keyword=value pairs. No error repeats a value."""
    given = _from_url(text) if re.match("postgres(ql)?://", text) else _from_pairs(text)
    keys = {key: value for key, variable in _ENVIRONMENT.items() if (value := os.environ.get(variable))}
    keys |= {key: value for key, value in given.items() if value and key not in _IGNORED}
    servers = _servers(keys)
    for key in _OPTIONAL_ONLY:
        if keys.pop(key, "prefer") not in ("prefer", "disable"):
            raise _fault(f"{key} cannot be required; leave it out, and use sslmode=verify-full")
    if keys.get("sslrootcert") == "system":
        keys["sslrootcert"] = ssl.get_default_verify_paths().cafile or ""
        if keys.setdefault("sslmode", "verify-full") != "verify-full":
            raise _fault("sslrootcert=system goes only with sslmode=verify-full")
    if not re.fullmatch(r"-?[0-9]{1,9}", seconds := keys.pop("connect_timeout", "5")):
        raise _fault("connect_timeout must be a whole number of seconds")
    settings = {"application_name": keys.pop("fallback_application_name", "vacate")}
    settings |= {key: keys.pop(key) for key in ("application_name", "options") if key in keys}
    if unknown := sorted(keys.keys() - _FOR_ASYNCPG):
        raise _fault(f"the parameter {unknown[0][:40]!r} is not supported")
    return ConnectionInfo(
        [f"postgresql://?{urlencode(keys | {'host': host, 'port': port})}" for host, port in servers],
        ",".join(":".join(filter(None, server)) for server in servers if server[0]) or "the default host",
        int(seconds) if int(seconds) > 0 else None,
        settings,
    )
