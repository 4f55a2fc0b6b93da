"""A small cluster: its workloads and their controllers, its kubelets, and the rules of pods/eviction."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from tests.simulation.apiserver import ApiServer, failure
from vacate.domain.opt_outs import DO_NOT_DISRUPT
from vacate.reconciler.drainer import CORDONED_BY
from vacate.reconciler.facts import RESPONDERS

NODES = {"n0": "a", "n1": "a", "n2": "b", "n3": "b"}
# By name: the kind, the replicas, and the annotations of the pods. Only a ReplicaSet gives new names.
WORKLOADS = {
    "web": ("ReplicaSet", 4, {}),
    "api": ("ReplicaSet", 3, {}),
    "db": ("StatefulSet", 3, {RESPONDERS: "acme.io/backup=20000,acme.io/lb=10000"}),
    "cache": ("StatefulSet", 3, {}),
    "dns": ("ReplicaSet", 1, {}),
    "agent": ("DaemonSet", 1, {}),
}
BUDGETED = ("web", "db")
_BUDGETS = "poddisruptionbudgets"


@dataclass
class Life:
    """The truth about a pod, kept after it has gone."""

    cluster: str
    name: str
    uid: str
    app: str
    created: datetime
    opted_out: bool
    node: str = ""
    node_created: datetime | None = None
    bound_at: datetime | None = None
    # Who began its end: vacate or other.
    ended_by: str | None = None
    # vacate got a 201 for it, if only when it was going already.
    accepted: bool = False
    gone: bool = False


def is_ready(found):
    return any(c["type"] == "Ready" and c["status"] == "True" for c in found["status"].get("conditions", ()))


class Cluster:
    def __init__(self, loop, random, name):
        self.loop, self.random, self.name = loop, random, name
        self.api = api = ApiServer(loop, random, name)
        self.pods, self.nodes, self.budgets = api.objects["pods"], api.objects["nodes"], api.objects[_BUDGETS]
        self.lives, self.judge = {}, None
        # Told the cluster and the pod's or node's name, as a change leaves vacate.
        self.on_sent = lambda cluster, name: None
        # Nodes that an admin cordoned while they bore no mark of vacate's.
        self.cordoned_by_admin = set()
        self.ever_uncordoned = set()
        # What answers evictions in place of the usual rules, if anything.
        self.refusal = None
        self._due, self._made = False, 0
        api.on_change = self._on_change
        api.handlers = {("POST", "pods"): self._evict, ("PATCH", "nodes"): self._patch_node}
        for node in NODES:
            self.add_node(node)
        self._owners = {
            app: api.create(f"{kind.lower()}s", app, {"replicas": replicas})["metadata"]["uid"]
            for app, (kind, replicas, _) in WORKLOADS.items()
        }
        for app in BUDGETED:
            self.set_budget(app, 1)

    def life(self, pod):
        return self.lives[pod["metadata"]["uid"]]

    def add_node(self, name):
        self.api.create("nodes", name, {}, labels={"topology.kubernetes.io/zone": NODES[name]})
        self.set_ready(name, True)

    def set_ready(self, name, ready):
        self.api.patch("nodes", self.nodes[name], {"status": self._readiness(ready)})

    def replace_node(self, name):
        for pod in [pod for pod in self.pods.values() if self.life(pod).node == name]:
            self.delete(pod, "other")
            self._remove(pod)
        self.api.remove("nodes", self.nodes[name])
        self.cordoned_by_admin.discard(name)
        self.add_node(name)

    def is_marked(self, name):
        return CORDONED_BY in self.nodes[name]["metadata"].get("annotations", {})

    def cordon(self, name, cordoned):
        if cordoned and not self.is_marked(name):
            self.cordoned_by_admin.add(name)
        elif not cordoned:
            self.ever_uncordoned.add(name)
            self.cordoned_by_admin.discard(name)
        self.api.patch("nodes", self.nodes[name], {"spec": {"unschedulable": cordoned or None}})

    def set_budget(self, app, max_unavailable):
        """None deletes it."""
        budget = self.budgets.get(app)
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": max_unavailable}
        if max_unavailable is None:
            budget and self.api.remove(_BUDGETS, budget)
        elif budget is None:
            self.api.create(_BUDGETS, app, spec, generation=1)
        else:
            generation = budget["metadata"]["generation"] + 1
            self.api.patch(_BUDGETS, budget, {"spec": spec, "metadata": {"generation": generation}})

    def opt_out(self, pod, opted_out):
        self.life(pod).opted_out &= opted_out
        self.api.patch(
            "pods", pod, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true" if opted_out else None}}}
        )

    def delete(self, pod, by):
        life = self.life(pod)
        if life.ended_by is None:
            life.ended_by = by
            self.loop.note(f"{self.name}: {by} deletes {life.name} {life.uid}")
            ends = self.api.stamp() + timedelta(seconds=30)
            self.api.patch("pods", pod, {"metadata": {"deletionTimestamp": ends}})
            self.loop.outside(self.random.choice((0.01, 0.5, 2, 6)), self._remove, pod)

    def _remove(self, pod):
        if not self.life(pod).gone:
            self.life(pod).gone = True
            self.api.remove("pods", pod)

    def _readiness(self, ready):
        return {
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": self.api.stamp()}]
        }

    def _on_change(self, plural):
        if not self._due:
            self._due = True
            self.loop.outside(self.random.choice((0.02, 0.2, 1)), self._control)

    def _control(self):
        self._due = False
        for app, (kind, replicas, _) in WORKLOADS.items():
            if kind == "ReplicaSet":
                for _ in range(replicas - len(self._staying(app))):
                    self._made += 1
                    self._add_pod(app, f"{app}-r{self._made}")
            else:
                for name in {f"{app}-{number}": None for number in range(replicas)}:
                    name in self.pods or self._add_pod(app, name)
        open_nodes = [name for name, node in self.nodes.items() if not node["spec"].get("unschedulable")]
        for pod in self.pods.values():
            life = self.life(pod)
            choices = ["n0"] if life.app == "agent" else open_nodes
            if choices and not life.node and not life.ended_by:
                life.node, life.bound_at = self.random.choice(choices), self.loop.now()
                life.node_created = self.nodes[life.node]["metadata"]["creationTimestamp"]
                self.api.patch("pods", pod, {"spec": {"nodeName": life.node}})
                self.loop.outside(self.random.choice((0.1, 1, 3)), self._start, pod)
        for app, budget in self.budgets.items():
            replicas = WORKLOADS[app][1]
            healthy, desired = (
                sum(map(is_ready, self._staying(app))),
                replicas - budget["spec"]["maxUnavailable"],
            )
            status = {"currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": replicas}
            status["disruptionsAllowed"] = max(0, healthy - desired)
            status["observedGeneration"] = budget["metadata"]["generation"]
            self.api.patch(_BUDGETS, budget, {"status": status})

    def _staying(self, app):
        return [
            pod for pod in self.pods.values() if (life := self.life(pod)).app == app and not life.ended_by
        ]

    def _add_pod(self, app, name):
        kind, _, annotations = WORKLOADS[app]
        opted_out = self.loop.time() < 30 and self.random.random() < 0.05
        pod = self.api.create(
            *("pods", name, {"priority": 2_000_000_000 if app == "dns" else 0}, {"phase": "Pending"}),
            labels={"app": app},
            annotations=annotations | ({DO_NOT_DISRUPT: "true"} if opted_out else {}),
            ownerReferences=[{"kind": kind, "name": app, "uid": self._owners[app], "controller": True}],
        )
        uid = pod["metadata"]["uid"]
        self.lives[uid] = Life(self.name, name, uid, app, self.api.stamp(), opted_out)

    def _start(self, pod):
        if not self.life(pod).ended_by:
            self.api.patch("pods", pod, {"status": {"phase": "Running", **self._readiness(True)}})

    def _evict(self, name, query, body):
        uid = body["deleteOptions"].get("preconditions", {}).get("uid")
        dry_run, sent_at = "dryRun" in query, self.loop.time()
        self.loop.note(f"{self.name}: {'dry run' if dry_run else 'call'} sent for {name} {uid}")
        if uid and not dry_run:
            self.judge.call_sent(self.lives[uid], sent_at)
        dry_run or self.on_sent(self, name)

        def arrive():
            if self.refusal:
                return self.refusal
            if not (pod := self.pods.get(name)):
                return failure(404, "not found", "pods")
            life, budget = self.life(pod), self.budgets.get(self.life(pod).app)
            if budget and not life.ended_by and is_ready(pod):
                status = budget["status"]
                current = status.get("observedGeneration") == budget["metadata"]["generation"]
                if not current or not status["disruptionsAllowed"]:
                    return failure(429, "it would violate the budget", cause="DisruptionBudget")
                if not dry_run:
                    left = {"disruptionsAllowed": status["disruptionsAllowed"] - 1}
                    self.api.patch(_BUDGETS, budget, {"status": left})
            # As on the real server, the UID is checked after the budget is spent.
            if uid and uid != life.uid:
                return failure(409, "the UID precondition failed", "Pod")
            if not dry_run:
                life.accepted, begins = True, life.ended_by is None
                self.delete(pod, "vacate")
                begins and self.judge.pod_evicted(life, sent_at)
            return 201, {}

        return arrive

    def _patch_node(self, name, query, body):
        cordons, sent_at = bool(body["spec"].get("unschedulable")), self.loop.time()
        self.loop.note(f"{self.name}: {'cordon' if cordons else 'patch'} sent for {name}")
        cordons and self.judge.cordon_sent(self, name)
        self.on_sent(self, name)

        def arrive():
            node = self.nodes[name]
            version = node["metadata"]["resourceVersion"]
            if body["metadata"].get("resourceVersion", version) != version:
                return failure(409, "the object has been modified", "nodes")
            self.api.patch("nodes", node, body)
            self.loop.note(f"{self.name}: {name} is now {node['spec']} {node['metadata'].get('annotations')}")
            self.judge.node_patched(self, name, late=self.loop.time() - sent_at > 0.05)
            return 200, node

        return arrive
