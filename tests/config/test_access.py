import re
from pathlib import Path

import pytest

from vacate.config import load
from vacate.config.loading import load_for_client
from vacate.errors import VacateError
from vacate.store import conninfo

SERVERS = {"bootstrapServers": "127.0.0.1:9092"}
REQUIRED = {"VACATE_KAFKA__BOOTSTRAP_SERVERS": "127.0.0.1:9092", "VACATE_POSTGRES__URL": "dbname=vacate"}
SHOP = {"name": "shop", "requesters": ["shop.io/*"], "clusters": ["*"], "namespaces": ["shop"]}
PLAIN = {"mechanism": "PLAIN", "username": "u", "password": "hunter2"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sasl": PLAIN}, "add tls, or set sasl.withoutTls"),
        ({"sasl": PLAIN | {"passwordFile": "f"}}, "one of password and passwordFile"),
        ({"sasl": PLAIN | {"mechanism": "OAUTHBEARER"}}, "one of token and tokenFile"),
        ({"tls": {"keyPassword": "hunter2"}}, "a key needs certFile"),
        ({"grants": [SHOP, SHOP]}, "the grant shop is given twice"),
        (
            {"grants": [SHOP, SHOP | {"name": "b", "requesters": ["shop.io/b"]}]},
            "shop.io/b would belong to both",
        ),
        ({"grants": [SHOP], "reservedRequesters": ["shop.io/ops"]}, "would belong to both"),
        ({"grants": [SHOP | {"requesters": ["vacate.dev/cli"]}]}, "would belong to both"),
        ({"grants": [SHOP | {"requesters": ["*"]}]}, "needs a domain prefix"),
        ({"grants": [SHOP | {"namespaces": []}]}, r"grants\[0\].namespaces"),
        ({"grants": [SHOP | {"namespaces": ["shop-*"]}]}, "give whole names"),
        ({"grants": [SHOP | {"drains": True}]}, "drains needs namespaces"),
    ],
)
def test_unsafe_access_settings_are_refused_without_showing_a_secret(keys, cause):
    with pytest.raises(VacateError, match=cause) as caught:
        load_for_client({"kafka": SERVERS | keys})
    assert "hunter2" not in str(caught.value)


def test_a_grant_for_an_unknown_cluster_is_refused():
    grants = "[{name: a, requesters: [a.io/b], clusters: [typo], namespaces: [a]}]"
    with pytest.raises(VacateError, match="unknown cluster 'typo'"):
        load(None, REQUIRED | {"VACATE_KAFKA__GRANTS": grants})


@pytest.mark.parametrize("password", ["[hunter2]", "{hunter2}", " hunter2 ", "007"])
def test_a_password_from_the_environment_is_taken_as_it_is_and_never_shown(password):
    sasl = {"VACATE_KAFKA__SASL": "{mechanism: SCRAM-SHA-512, username: u}"}
    settings = load(None, REQUIRED | sasl | {"VACATE_KAFKA__SASL__PASSWORD": password + "\n"})
    assert settings.kafka.sasl.password.get_secret_value() == password
    assert password not in f"{settings!r} {settings.policy()}"


@pytest.mark.parametrize(
    "password", ["!hunter2", "!!hunter2", "*hunter2", "@hunter2", "%hunter2", "!a!hunter2"]
)
def test_a_password_that_breaks_the_yaml_is_not_repeated(password, tmp_path):
    (tmp_path / "vacate.yaml").write_text(f"kafka:\n  sasl:\n    password: {password}\n")
    with pytest.raises(VacateError, match="line 3") as caught:
        load(tmp_path / "vacate.yaml", REQUIRED)
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


def test_the_examples_on_the_security_page_load(tmp_path):
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    loaded = []
    for example in re.findall(r"```yaml\n(.*?)```", page, re.S):
        (tmp_path / "vacate.yaml").write_text(example)
        loaded.append(load(tmp_path / "vacate.yaml", REQUIRED))
    assert list(loaded[0].policy().grants) == ["vacate.intents.shop", "vacate.intents.spot"]
    assert loaded[-1].kafka.tls.ca_file == tmp_path / "ca.pem"
    assert conninfo.parse(re.search("URL='(.*)'", page)[1]).address == "db-1,db-2"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("postgresql://u:12/hunter2@db/v", "percent-encode"),
        ("postgresql://u:a@hunter2@db/v", "percent-encode"),
        ("postgresql://u:hunter2/v", "a port is not a number"),
        ("postgresql://db/v?sslmod=require", "'sslmod' is not supported"),
        ("postgresql://db/v?channel_binding=require", "cannot be required"),
        ("postgresql://db/v?connect_timeout=5s", "whole number"),
        ("host=a,b,c port=1,2", "2 ports for 3 hosts"),
        ("password='hunter2 host=db", "single quotes"),
        ("password=a hunter2", "single quotes"),
    ],
)
def test_a_bad_connection_string_says_why_without_its_password(text, cause):
    with pytest.raises(VacateError, match=cause) as caught:
        conninfo.parse(text)
    assert "hunter2" not in str(caught.value)


def test_the_address_of_postgres_holds_only_its_hosts():
    assert conninfo.parse("postgres://u:a?b#c@[::1]:1,db/v?password=x@y").address == "[::1]:1,db"
