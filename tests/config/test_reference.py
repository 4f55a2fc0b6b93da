"""docs/configuration.md against the settings."""

import re
from pathlib import Path
from typing import get_args, get_origin

import yaml
from pydantic import BaseModel

from vacate.config import Settings, load

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
ROWS = dict(re.findall(r"^\| `([\w.\[\]]+)` \| (.*?) \|", PAGE, re.M))
REQUIRED = {"VACATE_KAFKA__BOOTSTRAP_SERVERS": "127.0.0.1:9092", "VACATE_POSTGRES__URL": "postgresql://db"}


def keys(model, prefix=""):
    for field in model.model_fields.values():
        kinds = [field.annotation, *get_args(field.annotation)]
        inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        is_list = get_origin(field.annotation) in (tuple, list)
        if inner is None or is_list:
            yield prefix + field.alias
        if inner:
            yield from keys(inner, f"{prefix}{field.alias}{'[]' * is_list}.")


def test_every_key_is_documented():
    assert set(keys(Settings)) == ROWS.keys()


def test_the_documented_defaults_are_the_real_ones_and_the_environment_can_set_each():
    defaults = {
        "VACATE_" + re.sub("([A-Z])", r"_\1", key).replace(".", "__").upper(): default.strip("`")
        for key, default in ROWS.items()
        if default.startswith("`") and "[]" not in key
    }
    assert len(defaults) > 10
    assert load(None, REQUIRED | defaults) == load(None, REQUIRED | {"VACATE_WEB": "{}"})


def test_the_yaml_examples_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)
    assert len(examples) >= 4
    for example in examples:
        (tmp_path / "vacate.yaml").write_text(example)
        policy = load(tmp_path / "vacate.yaml", REQUIRED).policy()
        assert len(policy.budgets) == len(yaml.safe_load(example).get("budgets", ()))


def test_the_example_variables_need_no_file():
    settings = load(None, dict(re.findall(r"^(VACATE_\w+)='(.*)'$", PAGE, re.M)))
    assert (settings.cluster("cluster-1").labels, settings.budgets[0].max_in_flight) == ({"region": "eu"}, 50)
