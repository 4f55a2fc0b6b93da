import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_each_promise_names_tests_and_every_named_test_exists():
    page = (TESTS.parent / "docs" / "reliability.md").read_text()
    promises = re.split(r"^\*\*\d\. ", page.partition("## The simulation")[0], flags=re.MULTILINE)[1:]
    assert len(promises) == 9 and all("`test_" in promise for promise in promises)
    sources = "".join(path.read_text() for path in TESTS.rglob("test_*.py"))
    assert set(re.findall(r"`(test_\w+)`", page)) - set(re.findall(r"def (test_\w+)", sources)) == set()
