"""TLS and SASL as aiokafka takes them. Files are read for each new client, so they can be rotated."""

import asyncio
import ssl
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest
from pydantic import SecretStr

from vacate.config.access import Sasl, Tls
from vacate.config.settings import Kafka
from vacate.errors import UnavailableError

_PROBE_MS = 2000
_REREAD_SECONDS = 30.0


class CredentialsError(UnavailableError):
    """A file that is being rotated can be unusable for a moment, which must not end a service."""


def security_options(settings: Kafka) -> dict[str, Any]:
    tls, sasl = settings.tls, settings.sasl
    options: dict[str, Any] = {
        "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT")
    }
    if tls:
        options["ssl_context"] = _context(tls)
    if sasl and sasl.mechanism == "OAUTHBEARER":
        options |= {"sasl_mechanism": sasl.mechanism, "sasl_oauth_token_provider": _Tokens(sasl)}
    elif sasl:
        options |= {
            "sasl_mechanism": sasl.mechanism,
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": _secret(sasl.password, sasl.password_file, "sasl.passwordFile"),
        }
    return options


async def follow_files(settings: Kafka, client: AIOKafkaClient) -> None:
    """A consumer reconnects by itself and raises nothing, so it would try an outdated secret for ever."""
    while settings.tls or settings.sasl:
        await asyncio.sleep(_REREAD_SECONDS)
        with suppress(CredentialsError):
            options = await asyncio.to_thread(security_options, settings)
            client._ssl_context = options.get("ssl_context")
            client._sasl_plain_password = options.get("sasl_plain_password")


def _secret(value: SecretStr | None, file: Path | None, key: str) -> str:
    if file is None:
        return value.get_secret_value() if value else ""
    try:
        if secret := file.read_text("utf-8-sig").rstrip("\n"):
            return secret
        cause = "it is empty"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeError:
        cause = "it is not UTF-8 text"
    raise CredentialsError(f"kafka.{key}: cannot use {file}: {cause}")


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, sasl: Sasl) -> None:
        self._sasl = sasl
        self._latest = self._read()

    def _read(self) -> str:
        return _secret(self._sasl.token, self._sasl.token_file, "sasl.tokenFile")

    async def token(self) -> str:
        # aiokafka asks from its background tasks, which an error of ours would end.
        with suppress(CredentialsError):
            self._latest = self._read()
        return self._latest


def _context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise CredentialsError(f"kafka.tls.caFile: cannot use {tls.ca_file}: {cause}") from None
    if tls.cert_file:
        # Given no password at all, OpenSSL would prompt for one.
        password = _secret(tls.key_password, tls.key_password_file, "tls.keyPasswordFile")
        try:
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
        except OSError as error:
            mismatch = "not a PEM certificate and its key, or the key's password is wrong"
            files = " and ".join(str(file) for file in (tls.cert_file, tls.key_file) if file)
            cause = mismatch if isinstance(error, ssl.SSLError) else error.strerror
            raise CredentialsError(f"kafka.tls: cannot use {files}: {cause}") from None
    return context


async def why_refused(settings: Kafka) -> str | None:
    """aiokafka only logs why it could not bootstrap, so this connects once more to learn it."""
    options = security_options(settings)
    for server in settings.bootstrap_servers:
        host, port, _ = get_ip_port_afi(server)
        try:
            with closing(
                await create_conn(host, port, request_timeout_ms=_PROBE_MS, **options)
            ) as connection:
                # Short of a login, the broker answers with nothing.
                if (await connection.send(MetadataRequest([]))).brokers:
                    return None
                raise SaslAuthenticationFailed
        except (KafkaError, OSError) as error:
            if cause := _explain(settings, error):
                return cause
    return None


def _explain(settings: Kafka, error: Exception) -> str | None:
    """The broker's own words are left out, since they can quote what was sent."""
    sasl = settings.sasl
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message}): check kafka.tls.caFile"
        case SaslAuthenticationFailed() if sasl:
            return f"it refused the {f'password of {sasl.username}' if sasl.username else 'token'}"
        case UnsupportedSaslMechanismError() if sasl:
            return f"it does not offer {sasl.mechanism}: check kafka.sasl.mechanism"
        case ssl.SSLError() | ConnectionResetError() | KafkaConnectionError():
            wants = "a client certificate that it trusts" if settings.tls else "TLS"
            wants += "" if sasl else " or SASL"
            return f"it closed the connection; it may be stopping, or want {wants}"
        case KafkaError() if sasl:
            return f"it refused SASL ({type(error).__name__}): check kafka.sasl"
    return None
