"""The running indexes give what a look at every object would."""

import asyncio
from datetime import timedelta
from random import Random

import pytest

from tests.reconciler.watched import NOW, encoded, new_seen, owned_by
from vacate.reconciler.allowances import of_workload
from vacate.reconciler.index import Index
from vacate.reconciler.workqueue import WorkQueue

KEYS, VALUES = ["app", "tier", "track"], ["a", "b", ""]


def some_labels(random):
    return {key: random.choice(VALUES) for key in random.sample(KEYS, random.randrange(4))}


def some_selector(random):
    operator = random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
    values = random.sample(VALUES, random.choice([1, 2])) if "In" in operator else []
    expression = {"key": random.choice(KEYS), "operator": operator, "values": values}
    selector = {"matchLabels": some_labels(random), "matchExpressions": [expression] * random.randrange(2)}
    return selector if random.random() < 0.9 else None


def drop_one(random, mirror):
    if mirror.items and random.random() < 0.4:
        mirror.discard(random.choice(list(mirror.items.values())))


@pytest.mark.parametrize("seed", range(5))
def test_the_budgets_over_a_pod_are_those_whose_selector_matches_it(seed):
    random, seen, found = Random(seed), new_seen(), 0
    for _ in range(400):
        name, namespace = f"pdb-{random.randrange(12)}", random.choice(["shop", "mail"])
        seen.budgets.take(encoded(name, namespace, spec={"selector": some_selector(random)}))
        drop_one(random, seen.budgets)
        pod = seen.pods.read(encoded("cart", metadata={"labels": some_labels(random)}, spec={}))
        expected = [
            budget.name
            for budget in seen.budgets.items.values()
            if budget.namespace == "shop" and budget.selector and budget.selector.matches(pod.labels)
        ]
        assert sorted(budget.name for budget in seen.budgets_over(pod)) == sorted(expected)
        found += len(expected)
    assert found > 100


@pytest.mark.parametrize("warm_up", [0, 10])
@pytest.mark.parametrize("seed", range(3))
def test_a_workload_lets_go_as_many_as_it_has_available_beyond_its_floor(seed, warm_up):
    random, seen, shares = Random(seed), new_seen(), set()
    seen.workloads["Deployment"].take(encoded("cart", spec={"replicas": 4, "minReadySeconds": warm_up}))
    for name in ("old", "new"):
        seen.workloads["ReplicaSet"].take(encoded(name, metadata=owned_by("Deployment", "cart")))
    workload = seen.workload_of(seen.pods.read(encoded("p", metadata=owned_by("ReplicaSet", "old"), spec={})))
    for _ in range(400):
        metadata = owned_by("ReplicaSet", random.choice(["old", "new", "new", "another"]))
        metadata |= {"deletionTimestamp": NOW} if random.random() < 0.1 else {}
        since = NOW - timedelta(seconds=random.randrange(-3, 30))
        ready = {
            "type": "Ready",
            "status": random.choice([*["True"] * 5, "False"]),
            "lastTransitionTime": since,
        }
        status = {"phase": random.choice([*["Running"] * 9, "Failed"]), "conditions": [ready]}
        seen.pods.take(encoded(f"pod-{random.randrange(20)}", metadata=metadata, spec={}, status=status))
        drop_one(random, seen.pods)
        replicas = seen.replicas_named("shop", "Deployment/cart")
        going = [pod for pod in replicas if random.random() < 0.1]
        warm_at = {
            pod.uid: pod.ready_since + timedelta(seconds=warm_up)
            for pod in replicas
            if pod.ready_since and not pod.terminating and not pod.finished
        }
        warming = {uid: at for uid, at in warm_at.items() if warm_up and at > NOW}
        available = warm_at.keys() - warming.keys() - {pod.uid for pod in going}

        allowance = of_workload(seen, "shop", workload, going, 25, NOW)
        assert allowance.shares == max(0, len(available) - 3)
        assert allowance.changes_at == min(warming.values(), default=None)
        shares.add(allowance.shares)
    assert {0, 1, 2} <= shares


def test_a_controller_that_is_not_watched_wants_the_pods_that_it_has():
    seen, ready = new_seen(), {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for number in range(9):
        status = ready if number else {"phase": "Succeeded"}
        seen.pods.take(encoded(f"db-{number}", metadata=owned_by("Database", "db"), spec={}, status=status))
    seen.pods.take(encoded("other", metadata=owned_by("Database", "other"), spec={}, status=ready))
    replicas = seen.replicas_named("shop", "Database/db")
    assert len(replicas) == 9
    assert of_workload(seen, "shop", seen.workload_of(replicas[1]), (), 25, NOW).shares == 2


async def test_the_nudges_of_a_rest_make_one_look_when_it_is_over():
    looks, loop = asyncio.Queue(), asyncio.get_running_loop()

    async def step(key):
        queue.rest(key, 0.05)
        looks.put_nowait(loop.time())

    queue = WorkQueue("test", step, 2)
    running = asyncio.create_task(queue.run())
    queue.add("key")
    first = await looks.get()
    for _ in range(5):
        queue.add("key")
        await asyncio.sleep(0)
    assert await looks.get() - first >= 0.04
    assert looks.empty()
    running.cancel()


def test_an_index_holds_what_was_put_and_not_removed():
    random, index, expected = Random(0), Index(), {}
    for value in range(1000):
        group, name = random.choice("abc"), random.choice("xyz")
        if random.random() < 0.5:
            index.put(group, name, value)
            expected[group, name] = value
        else:
            index.remove(group, name)
            expected.pop((group, name), None)
        assert index.has(group, name) == ((group, name) in expected)
        assert list(index[group]) == [value for key, value in expected.items() if key[0] == group]
        assert set(index.groups()) == {key[0] for key in expected}
