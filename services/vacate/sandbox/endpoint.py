"""The few blocking HTTPS calls that bringing up a control plane needs."""

import contextlib
import functools
import http.client
import ssl

import msgspec


class Endpoint(msgspec.Struct, frozen=True):
    port: int
    certificate: str
    token: str | None = None

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def tls(self) -> ssl.SSLContext:
        return _trusting(self.certificate)

    def call(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=30, context=self.tls)
        with contextlib.closing(connection):
            connection.request(method, path, body, self.headers | {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()

    def answers(self, path: str) -> bool:
        try:
            return self.call("GET", path)[0] == 200
        except (OSError, http.client.HTTPException):
            return False


@functools.cache
def _trusting(certificate: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=certificate)
