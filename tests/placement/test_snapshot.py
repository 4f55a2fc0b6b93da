import json

import pytest

from tests.placement.builders import listing, node, pod, snapshot, thing
from vacate.errors import VacateError
from vacate.placement.snapshot import Snapshot


def test_pages_of_typed_lists_make_one_snapshot_in_name_order():
    def page(kind, *items):
        untyped = [{key: value for key, value in item.items() if key != "kind"} for item in items]
        return json.dumps({"kind": f"{kind}List", "items": untyped}).encode()

    loaded = Snapshot.from_json(
        page("Pod", pod("b-0", "n")), page("Pod", pod("a-0", "n")), page("Node", node("n"))
    )
    assert (list(loaded.pods), list(loaded.nodes)) == (["shop/a-0", "shop/b-0"], ["n"])


def test_other_kinds_are_skipped():
    assert list(snapshot(thing("Service", "s", spec=7), node("n")).nodes) == ["n"]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"kind: List", "not a Kubernetes list in JSON"),
        (b'{"kind": "Status"}', "its kind is 'Status'"),
        (listing(node("n"), pod("a-0", "n", cpu="lots")), r"items\[1\].*containers\[0\].resources.requests"),
        (listing({"metadata": {}}), r"items\[0\].*`kind`"),
    ],
)
def test_bad_input_is_refused_with_its_place(document, cause):
    with pytest.raises(VacateError, match=cause):
        Snapshot.from_json(document)
