from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vacate.placement.durations import parse_duration
from vacate.placement.quantities import amount, parse_quantity
from vacate.placement.selectors import Selector

LABELS = {"app": "cart", "acme.io/tier": "web", "cores": "8", "blank": ""}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "app=cart",
        "app == cart",
        "app!=db",
        "gone!=x",
        "acme.io/tier in (web, api)",
        "gone notin (a)",
        "app,!gone",
        "cores>7",
        "cores<9",
        "blank=",
        "blank in (,a)",
    ],
)
def test_a_selector_matches(text):
    assert Selector.parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text", ["app=db", "app=cart,gone", "!app", "app notin (cart)", "cores>8", "app>1", "gone="]
)
def test_a_selector_does_not_match(text):
    assert not Selector.parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text",
    [
        "app=a,",
        ",",
        "a b",
        "app in a",
        "app in (a",
        "-a=b",
        "A.io/x",
        "a/b/c",
        "a=b c",
        "a>x",
        "a=" + "x" * 64,
    ],
)
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(ValueError, match=r"invalid|whole number"):
        Selector.parse(text)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"matchLabel": {"a": "b"}}, "unknown key 'matchLabel'"),
        ({"matchLabels": {"a": True}}, "must be strings"),
        ({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}, "invalid operator"),
        ({"matchExpressions": [{"key": "a", "operator": "In"}]}, "needs values"),
        ({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}, "takes no values"),
    ],
)
def test_a_malformed_label_selector_is_refused_with_its_cause(source, cause):
    with pytest.raises(ValueError, match=cause):
        Selector.from_json(source)


_keys = st.sampled_from(["a", "in", "notin", "x.io/y"])
_values = st.lists(st.sampled_from(["", "a", "in", "1.2"]), min_size=1)
_expressions = st.fixed_dictionaries(
    {"key": _keys, "operator": st.sampled_from(["In", "NotIn"]), "values": _values}
) | st.fixed_dictionaries({"key": _keys, "operator": st.sampled_from(["Exists", "DoesNotExist"])})


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(_expressions, max_size=4))
def test_a_selector_prints_as_text_that_parses_back(expressions):
    selector = Selector.from_json({"matchExpressions": expressions})
    assert Selector.parse(str(selector)) == selector
    assert selector.is_empty == (not expressions)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5), ("-2m", -120), ("5ms", 0.005)]
)
def test_a_duration_is_read_as_go_reads_it(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "5", "1d", "h", "1h 5m", "1s\n", "9999999h"])
def test_a_malformed_duration_is_refused(text):
    with pytest.raises(ValueError, match="invalid duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("250m", Fraction(1, 4)),
        ("1.5Gi", 3 << 29),
        ("512M", 512 * 10**6),
        ("1e3", 1000),
        ("1E", 10**18),
        (2, 2),
    ],
)
def test_a_quantity_is_exact(text, value):
    assert parse_quantity(text) == value


def test_amounts_round_up_to_millicores_and_whole_units():
    assert (amount("cpu", "1500001n"), amount("cpu", "0.1"), amount("memory", "1500m")) == (2, 100, 2)


@pytest.mark.parametrize("text", ["", "1GB", "1K", "one", "1e999999"])
def test_a_malformed_quantity_is_refused(text):
    with pytest.raises(ValueError, match="invalid quantity"):
        parse_quantity(text)
