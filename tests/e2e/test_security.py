"""Kafka's TLS, SASL and ACLs, and Postgres' connection strings, on the real servers."""

import asyncio
import re
import secrets
import ssl
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import trustme
from aiokafka.errors import KafkaError
from cryptography.hazmat.primitives import serialization as pem

from tests.support.installation import Installation
from tests.support.secure_broker import PASSWORD, secure_broker, unsigned_token
from tests.support.waiting import eventually
from vacate.cli.services import serve
from vacate.client import Client, respond
from vacate.config.loading import load_for_client
from vacate.errors import UnavailableError, VacateError
from vacate.kafka import security
from vacate.kafka.connection import open_consumer
from vacate.kafka.topics import check_topics, create_topics
from vacate.store.database import Database

PAGE = (Path(__file__).parents[2] / "docs/security.md").read_text()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with secure_broker(tmp_path_factory.mktemp("broker")) as started:
        started.add_users("root", "rotating")
        started.add_users("migrate", "projector", "reconciler", "responder", "administrator", "shop")
        yield started


def kafka(section):
    return load_for_client({"kafka": section})


def client_certificate(authority, folder, password=b"key-secret"):
    issued = authority.issue_cert("client.example", common_name="root")
    key = pem.load_pem_private_key(issued.private_key_pem.bytes(), None)
    locked = key.private_bytes(
        pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(password)
    )
    (folder / "tls.key").write_bytes(locked)
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    files = {"certFile": str(folder / "tls.crt"), "keyFile": str(folder / "tls.key")}
    return files | {"keyPassword": password.decode()}


async def test_every_way_in_works(broker, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n")
    (tmp_path / "token").write_text(unsigned_token("root", 600) + "\n")
    ways = {
        "tls": broker.section("TLS"),
        "mtls": broker.section("MTLS", client_certificate(broker.authority, tmp_path)),
        "scram": broker.scram("root", passwordFile=str(tmp_path / "password")),
        "plain": broker.section(
            "SASL", sasl={"mechanism": "PLAIN", "username": "root", "password": PASSWORD}
        ),
        "oauth": broker.section(
            "SASL", sasl={"mechanism": "OAUTHBEARER", "tokenFile": str(tmp_path / "token")}
        ),
    }
    await create_topics(kafka(ways["tls"] | {"topicPrefix": "ways."}))
    for section in ways.values():
        async with Client(
            {"kafka": section | {"topicPrefix": "ways."}}, cluster="c", requester="a.io/b"
        ) as client:
            await client.withdraw("nothing")
    outsider = Installation(broker.as_sandbox(), tmp_path)
    assert len(await outsider.records("ways.intents")) == len(ways)


async def test_each_refusal_is_one_line_with_its_cause_and_no_secret(broker, tmp_path):
    stranger, expired = trustme.CA(), unsigned_token("root", -300)
    stranger.cert_pem.write_to_path(tmp_path / "other.pem")
    foreign, sha256 = client_certificate(stranger, tmp_path), {"mechanism": "SCRAM-SHA-256"}
    plain = {"mechanism": "PLAIN", "username": "root", "password": "wrong-secret"}
    cases = [
        (broker.scram("root", password="wrong-secret"), "refused the password of root"),
        (broker.section("SASL", sasl=plain), "refused the password of root"),
        (broker.section("SASL", sasl={"mechanism": "OAUTHBEARER", "token": expired}), "refused the token"),
        (broker.section("SASL", sasl=plain | sha256), "does not offer SCRAM-SHA-256"),
        (broker.section("TLS", sasl=plain), "check kafka.sasl"),
        (broker.section("SASL"), "SASL"),
        (broker.section("TLS", {"caFile": str(tmp_path / "other.pem")}), "certificate is not trusted"),
        (broker.section("TLS") | {"tls": None}, "certificate is not trusted"),
        (broker.section("MTLS"), "client certificate"),
        (broker.section("MTLS", foreign), "client certificate"),
        (broker.section("MTLS", foreign | {"keyPassword": "wrong-secret"}), "key's password is wrong"),
        (broker.section("TLS", {"caFile": str(tmp_path / "tls.key")}), "holds no PEM certificate"),
        (
            broker.scram("root", passwordFile=str(tmp_path / "none")),
            "passwordFile: cannot use .* No such file",
        ),
        ({"bootstrapServers": broker.addresses["TLS"]}, "TLS"),
    ]

    async def refusal(section):
        with pytest.raises(VacateError) as caught:
            await check_topics(kafka(section), ["any"])
        return str(caught.value)

    lines = await asyncio.gather(*(refusal(section) for section, _ in cases))
    assert [
        (cause, line) for (_, cause), line in zip(cases, lines, strict=True) if not re.search(cause, line)
    ] == []
    assert not re.search(f"\n|-secret|{expired}", " ".join(lines))


async def test_a_consumer_reconnects_with_a_password_that_was_rotated(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(security, "_REREAD_SECONDS", 0.05)
    file = tmp_path / "password"
    file.write_text(PASSWORD)
    settings = kafka(broker.scram("rotating", passwordFile=str(file)))

    async def connects(expected):
        for connection in list(consumer._client._conns.values()):
            connection.close()
        try:
            await consumer.topics()
        except KafkaError:
            return not expected
        return expected

    async with open_consumer(settings) as consumer:
        broker.add_users("rotating", password="the next")
        await eventually(lambda: connects(False))
        file.write_text("the next")
        await eventually(lambda: connects(True))


def documented_acls(prefix):
    for user, operations, kind, names in re.findall(
        r"^\| (\w+) \| (.*) \| (Topic|Group) \| (.*) \|", PAGE, re.M
    ):
        for operation in operations.split(", "):
            for name in re.findall(r"`vacate\.(.*?)`", names):
                yield user, operation, kind.upper(), prefix + name


async def test_a_team_evicts_over_scram_with_no_more_than_the_documented_acls(
    broker, sandbox, cluster, ns, tmp_path
):
    vacate = Installation(broker.as_sandbox(sandbox), tmp_path)
    broker.allow(documented_acls(f"{vacate.name}."))
    grants = [{"name": "shop", "requesters": ["shop.io/*"], "clusters": ["*"], "namespaces": [ns]}]
    pod = await cluster.pod(ns, "cart", annotations={"vacate.dev/responders": "shop.io/backup=20000"})
    turns = []

    def user(name, **secret):
        vacate.configure(kafka=broker.scram(name, **secret) | {"grants": grants})
        return vacate.settings

    async def back_up(turn):
        turns.append(turn.pod)

    async with AsyncExitStack() as stack:
        stack.push_async_callback(vacate.close)
        await vacate.create(kafka=broker.scram("migrate") | {"grants": grants})
        jobs = [
            serve(user("reconciler"), ["reconciler"]),
            serve(user("projector"), ["projector"]),
            respond("shop.io/backup", back_up, user("responder")),
        ]
        for task in map(asyncio.create_task, jobs):
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
        async with Client(user("shop"), requester="shop.io/deploys", grant="shop") as client:
            ticket = await client.evict_pod(ns, pod["metadata"]["name"])
            assert ((await ticket.outcome(60)).state, turns) == ("Evicted", ["cart"])
        async with Client(user("shop"), requester="shop.io/deploys", send_timeout=1) as client:
            with pytest.raises(VacateError, match=rf"{vacate.name}\.intents does not exist.* an ACL"):
                await client.withdraw("on-the-main-topic")
        async with Client(user("administrator"), requester="shop.io/deploys") as client:
            assert (await (await client.delete(ticket.name)).accepted(30)).attempt == 1

        user("projector", password="wrong-secret")
        code, out, err = await vacate.cli("run", "projector")
        server = broker.addresses["SASL"]
        assert (code, out) == (1, "")
        assert err == f"vacate: cannot use Kafka at {server}: it refused the password of projector\n"
        assert not await vacate.value("SELECT count(*) FROM vacate.events e WHERE e::text LIKE '%w0rd%'")


async def relay_to(url, reader, writer):
    async def copy(source, sink):
        with suppress(ConnectionError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    far_reader, far_writer = await asyncio.open_connection(url.hostname, url.port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def test_postgres_is_reached_over_tls_and_its_certificate_is_checked(sandbox, tmp_path):
    url, authority = urlsplit(sandbox.postgres_url), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    # The server is shared, so TLS ends in front of it, after Postgres' own SSLRequest.
    async def front(reader, writer):
        await reader.readexactly(8)
        writer.write(b"S")
        with suppress(OSError):
            await writer.start_tls(context)
            await relay_to(url, reader, writer)

    async with await asyncio.start_server(front, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]

        async def ask(hosts, trusted):
            address = ",".join(f"{host}:{port}" for host in hosts)
            text = f"postgresql://vacate:{url.password}@{address}/vacate?sslmode=verify-full"
            async with Database(f"{text}&sslrootcert={tmp_path / trusted}") as db, db.connect() as session:
                return await session.value("SELECT current_user")

        assert await ask(["localhost", "127.0.0.1"], "ca.pem") == "vacate"
        for host, trusted, cause in (
            ("localhost", "ca.pem", "Hostname mismatch"),
            ("127.0.0.1", "other.pem", "certificate verify failed"),
            ("127.0.0.1", "absent.pem", "no such file: .*sslrootcert"),
        ):
            with pytest.raises(UnavailableError, match=cause):
                await ask([host], trusted)


async def test_postgres_takes_connection_strings_as_libpq_does(sandbox, tmp_path_factory, monkeypatch):
    url, folder = urlsplit(sandbox.postgres_url), tmp_path_factory.mktemp("pg")
    role, secret, held = f"r{secrets.token_hex(4)}", "p@ss/w:rd +'%?", []

    async def ask(text, sql="SELECT current_user || ' ' || current_setting('application_name')"):
        async with Database(text) as database, database.connect() as session:
            return await session.value(sql)

    async def as_admin(statement):
        async with Database(sandbox.postgres_url) as database, database.connect() as session:
            await session.run(statement)

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(
            await asyncio.start_unix_server(partial(relay_to, url), folder / ".s.PGSQL.5433")
        )
        silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
        await stack.enter_async_context(silent)
        stack.callback(lambda: [writer.close() for writer in held])
        await as_admin(f"CREATE ROLE {role} LOGIN PASSWORD $x${secret}$x$")
        stack.push_async_callback(as_admin, f"DROP ROLE {role}")
        who, here = f"postgresql://{role}:{quote(secret, safe='')}@", f"127.0.0.1:{url.port}"
        quiet, pairs = (
            silent.sockets[0].getsockname()[1],
            f"host = 127.0.0.1 port={url.port} dbname=vacate user={role}",
        )
        escaped = secret.replace("'", "\\'")
        for text, name in {
            f"{who}{here}/vacate?sslmode=prefer&application_name=a+b%20c&keepalives=1": "a+b c",
            f"{who}127.0.0.1:{quiet},{here}/vacate?connect_timeout=2&target_session_attrs=primary": "vacate",
            f"{who}{quote(str(folder), safe='')}:5433/vacate?connect_timeout=0": "vacate",
            f"{who}/other?host={folder}&port=5433&dbname=vacate": "vacate",
            f"{pairs} password='{escaped}' application_name='two words'": "two words",
        }.items():
            assert await ask(text) == f"{role} {name}", text
        assert await ask(f"{who}{here}/vacate?options=-c%20work_mem%3D7MB", "SHOW work_mem") == "7MB"
        for text, cause in {
            f"{who}{here}/vacate?sslmode=require": "rejected SSL",
            f"{who}{here}/vacate?target_session_attrs=standby": "None of the hosts",
            f"{pairs} password=w:rd": "password authentication failed",
        }.items():
            with pytest.raises(VacateError, match=f"Postgres at {here}: .*{cause}") as caught:
                await ask(text)
            assert "w:rd" not in str(caught.value)
        monkeypatch.setenv("PGPASSWORD", secret)
        assert await ask(pairs) == f"{role} vacate"
