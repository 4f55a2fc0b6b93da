"""The sandbox's Kafka, started apart with an authorizer and with TLS and SASL listeners.

A broker cannot be given listeners while it runs, and the sandbox's should not start slower for their sake.
"""

import base64
import json
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization as pem

from vacate.sandbox import kafka, tools
from vacate.sandbox.launcher import Ports
from vacate.sandbox.layout import Layout

PASSWORD = "[p@ss: w0rd!]"
_MODULES = "org.apache.kafka.common.security"
_SETTINGS = f"""
listeners={{listeners}}
advertised.listeners={{listeners}}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_SSL
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:root
num.network.threads=1
connection.failed.authentication.delay.ms=0
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=../../ca.pem
ssl.principal.mapping.rules=RULE:^.*CN=([a-z]+).*$/$1/
listener.name.mtls.ssl.client.auth=required
listener.name.sasl.sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER
listener.name.sasl.scram-sha-512.sasl.jaas.config={_MODULES}.scram.ScramLoginModule required;
listener.name.sasl.plain.sasl.jaas.config={_MODULES}.plain.PlainLoginModule required user_root="{PASSWORD}";
listener.name.sasl.oauthbearer.sasl.jaas.config={_MODULES}.oauthbearer.OAuthBearerLoginModule required \\
    unsecuredLoginStringClaim_sub="broker";
"""


@dataclass
class SecureBroker:
    folder: Path
    addresses: dict[str, str]
    authority: trustme.CA

    def __post_init__(self):
        self.admin = admin.AdminClient({"bootstrap.servers": self.addresses["PLAINTEXT"], "log_level": 0})

    def as_sandbox(self, sandbox=None):
        """For an Installation: this broker, with the other servers of `sandbox`."""
        others = vars(sandbox) if sandbox else {"postgres_url": ""}
        return SimpleNamespace(**others | {"bootstrap_servers": self.addresses["PLAINTEXT"]})

    def section(self, listener, tls=None, **keys):
        """The configuration's `kafka` section for a listener."""
        trust = {"caFile": str(self.folder / "ca.pem")}
        return {"bootstrapServers": self.addresses[listener], "tls": trust | (tls or {})} | keys

    def scram(self, user, **secret):
        sasl = {"mechanism": "SCRAM-SHA-512", "username": user} | (secret or {"password": PASSWORD})
        return self.section("SASL", sasl=sasl)

    def add_users(self, *names, password=PASSWORD):
        kind = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        users = [admin.UserScramCredentialUpsertion(name, kind, password.encode()) for name in names]
        for job in self.admin.alter_user_scram_credentials(users).values():
            job.result()

    def allow(self, rules):
        """Each is (user, operation, TOPIC or GROUP, name). A name that ends in * is a prefix."""
        patterns = admin.ResourcePatternType
        bindings = [
            admin.AclBinding(
                *(kind, name.rstrip("*"), patterns.PREFIXED if name.endswith("*") else patterns.LITERAL),
                *(f"User:{user}", "*", operation.upper(), admin.AclPermissionType.ALLOW),
            )
            for user, operation, kind, name in rules
        ]
        for job in self.admin.create_acls(bindings).values():
            job.result()


def unsigned_token(subject, seconds):
    """What the broker's built-in OAUTHBEARER validator takes."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": subject, "iat": now - 600, "exp": now + seconds}
    return "".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts)


def _pkcs8(certificate):
    key = pem.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())


@contextmanager
def secure_broker(folder):
    layout, authority = Layout(folder), trustme.CA()
    layout.data.mkdir()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    with closing(Ports()) as ports, (folder / "kafka.log").open("wb") as log:
        address, (formatting, serving) = kafka.prepare(layout, tools.fetch(print), ports)
        home, certificate = Path(serving.folder), authority.issue_cert("127.0.0.1")
        (home / "broker.pem").write_bytes(_pkcs8(certificate) + certificate.cert_chain_pems[0].bytes())
        addresses = {name: f"127.0.0.1:{ports.take()}" for name in ("TLS", "MTLS", "SASL")}
        plain = (home / "server.properties").read_text()
        listeners = [plain.partition("\nlisteners=")[2].split()[0], *map("://".join, addresses.items())]
        (home / "server.properties").write_text(plain + _SETTINGS.format(listeners=",".join(listeners)))
        subprocess.run(formatting.command, cwd=home, stdout=log, stderr=log, check=True)
        process = subprocess.Popen(serving.command, cwd=home, stdout=log, stderr=log)
        try:
            while serving.ready_line not in (output := (folder / "kafka.log").read_text()):
                assert process.poll() is None, output[-3000:]
                time.sleep(0.05)
            yield SecureBroker(folder, addresses | {"PLAINTEXT": address}, authority)
        finally:
            process.kill()
            process.wait()
