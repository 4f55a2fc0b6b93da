import pytest

from benchmarks.descheduler import generate
from tests.placement.builders import HOST, node, pod, snapshot, spread
from vacate.placement.plan import plan_replacements


@pytest.mark.parametrize("at_a_time", [1, 5])
def test_each_turn_of_nodes_is_planned_as_if_it_were_the_only_one(at_a_time):
    cluster = snapshot(*generate(nodes=24, pods=600, seed=at_a_time))
    nodes, leaving, expected = list(cluster.nodes), [], []
    for start in range(0, len(nodes), at_a_time):
        turn = nodes[start : start + at_a_time]
        pods = [pod for pod in cluster.pods.values() if pod.spec.node_name in turn]
        leaving += pods
        expected += plan_replacements(cluster, turn, pods)
    assert plan_replacements(cluster, nodes, leaving, at_a_time) == expected
    assert {fit.fits for fit in expected} == {True, False}


@pytest.mark.parametrize(("policy", "targets"), [("Honor", ["b", "a"]), ("Ignore", [None, None])])
def test_a_spread_that_honours_taints_leaves_out_the_node_whose_turn_it_is(policy, targets):
    rule = spread("web", HOST, nodeTaintsPolicy=policy)
    cluster = snapshot(node("a"), node("b"), pod("web-0", "a", **rule), pod("web-1", "b", **rule))
    fits = plan_replacements(cluster, ["a", "b"], list(cluster.pods.values()), 1)
    assert [fit.node for fit in fits] == targets
