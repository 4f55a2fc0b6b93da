import ast
import re
from pathlib import Path

import vacate
from vacate.store.queries import rows
from vacate.store.queries.kinds import KINDS, LOGGED, UNLOGGED

SOURCE = Path(vacate.__file__).parent
DOC = Path(__file__).parents[2] / "docs" / "waiting.md"
# The calls that name a kind, and which of their arguments does.
NAMING = {"Blocker": 0, "_Handling": 0, "_counted": 1}


def kinds_made_in(paths):
    kinds = set()
    for path in paths:
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and (name := getattr(call.func, "id", None)) in NAMING:
                named = [keyword.value for keyword in call.keywords if keyword.arg == "kind"]
                for part in ast.walk(named[0] if named else call.args[NAMING[name]]):
                    if isinstance(part, ast.Constant) and isinstance(part.value, str):
                        kinds.add(part.value)
    return kinds


def test_the_table_has_exactly_the_kinds_that_the_source_makes():
    readers = set((SOURCE / "store" / "queries").glob("*.py"))
    assert kinds_made_in(set(SOURCE.rglob("*.py")) - readers) == LOGGED.keys()
    in_sql = " ".join(source.kind for source in (rows.REQUESTS, rows.EVICTIONS, rows.NODES))
    derived = kinds_made_in(readers) | set(re.findall(r"(?:THEN|ELSE|'kind',) '(\w+)'", in_sql))
    assert derived - LOGGED.keys() == UNLOGGED.keys()


def test_the_manual_shows_the_table():
    expected = [
        f"| `{name}` | {kind.meaning} | {kind.fix}"
        + (f" When waiting will not help: {kind.fix_when_stuck}" if kind.fix_when_stuck else "")
        + " |"
        for name, kind in KINDS.items()
    ]
    assert sorted(re.findall(r"^\| `[A-Z].*", DOC.read_text(), re.MULTILINE)) == sorted(expected)
