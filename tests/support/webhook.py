"""An admission webhook on pods/eviction, which the real API server calls."""

import base64
import ssl
from contextlib import asynccontextmanager

import trustme
from aiohttp import web

from tests.support.cluster import ApiError, path_of, unique
from tests.support.waiting import eventually


class Webhook:
    def __init__(self, message, code):
        # Set `message` to None to allow evictions.
        self.message, self.code = message, code
        self.calls = []

    async def review(self, http_request):
        review = await http_request.json()
        request = review["request"]
        if not request["dryRun"]:
            self.calls.append(request["name"])
        denial = {"status": {"code": self.code, "message": self.message}} if self.message else {}
        response = {"uid": request["uid"], "allowed": not denial} | denial
        return web.json_response(
            {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
        )


@asynccontextmanager
async def denying_webhook(cluster, namespace, message, code=429):
    hook, authority = Webhook(message, code), trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    app = web.Application()
    app.router.add_post("/", hook.review)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    name = unique("hook")
    definition = {
        "name": "evictions.tests.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods/eviction"],
            }
        ],
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
        },
    }
    await cluster.create(
        "validatingwebhookconfigurations", {"metadata": {"name": name}, "webhooks": [definition]}
    )

    async def is_in_force():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "none"}}
        try:
            await cluster.request(
                "POST", path_of("pods", namespace, "none", "eviction"), eviction, {"dryRun": "All"}
            )
        except ApiError as error:
            return "denied the request" in error.body

    try:
        await eventually(is_in_force)
        yield hook
    finally:
        await cluster.delete("validatingwebhookconfigurations", name)
        await runner.cleanup()
