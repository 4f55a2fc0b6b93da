"""What goes wrong. Each fault ends by itself."""

from tests.simulation.apiserver import failure
from tests.simulation.loop import PROCESS

LONGEST_SECONDS = 25
_REFUSALS = (
    failure(429, "too many requests"),
    failure(403, 'admission webhook "gate" denied the request: not now'),
    failure(429, 'admission webhook "mover" denied the request: Eviction triggered evacuation'),
    failure(409, "the object has been modified", "poddisruptionbudgets"),
    failure(504, "timeout"),
)


class Faults:
    def __init__(self, world):
        self.world, self.loop, self.random = world, world.loop, world.random

    def _for_a_while(self, what, undo, *arguments):
        seconds = self.random.uniform(0, self.random.choice((1, 6, 12, LONGEST_SECONDS)))
        self.loop.note(f"fault: {what} for {seconds:.2f} s")
        self.loop.outside(seconds, undo, *arguments)
        return seconds

    def _process(self):
        return self.random.choice(list(self.world.processes.values()))

    def _server(self):
        return self.random.choice(self.world.servers)

    def _api(self):
        return self.random.choice(self.world.clusters).api

    def ambush(self, cluster, name):
        """Several things at once, just as a change is on its way. Chance alone would seldom line them up."""
        random, api, sender = self.random, cluster.api, PROCESS.get()
        self.loop.note(f"fault: an ambush for {name}")
        api.fate = random.choice((0.01, api.longest_delay * random.random())), random.random() < 0.5
        blows = (
            (self.world.users.withdraw_all, cluster, name),
            (self.world.users.withdraw_all, cluster, name),
            (self.lagging_watch, api, "nodes" if name in cluster.nodes else "pods"),
            (self.partition, random.choice((self.world.kafka, self.world.store, api)), sender),
            (random.choice((self.crash, self.freeze, self.restart)), sender),
        )
        for blow in random.sample(blows, random.randint(1, 4)):
            self.loop.outside(random.choice((0, 0, 0.05, 1)), *blow)

    def crash(self, process=None):
        process = process or self._process()
        process.kill()
        self._for_a_while(f"{process.name} is killed", self.world.revive, process)

    def restart(self, process=None):
        process = process or self._process()
        process.terminate()
        self._for_a_while(f"{process.name} is stopped", self.world.revive, process)

    def freeze(self, process=None):
        process = process or self._process()
        process.frozen = True
        self._for_a_while(f"{process.name} is frozen", process.thaw)

    def outage(self):
        server = self._server()
        server.down = True
        self._drop_watches(server)
        self._for_a_while(f"{server.name} is down", setattr, server, "down", False)

    def partition(self, server=None, process=None):
        server, name = server or self._server(), (process or self._process()).name
        server.cut_off.add(name)
        self._drop_watches(server)
        self._for_a_while(f"{name} cannot reach {server.name}", server.cut_off.discard, name)

    def _drop_watches(self, server):
        if server not in (self.world.kafka, self.world.store):
            server.break_watches(expire=False)

    def slowness(self):
        server = self._server()
        server.slow = self.random.choice((0.05, 0.3))
        self._for_a_while(f"{server.name} is slow", setattr, server, "slow", 0)

    def lost_answers(self):
        server = self._server()
        server.lossy = self.random.choice((0.05, 0.4))
        self._for_a_while(f"{server.name} loses answers", setattr, server, "lossy", 0)

    def hidden_withdrawal(self):
        users = self.world.users
        users.request_pod()
        self.open_transaction(self.world.topics.intents)
        users.intend(users.requests[-1], "Withdrawn")

    def open_transaction(self, topic=None):
        kafka, topic = self.world.kafka, topic or self.random.choice(self.world.topics.inputs)
        kafka.hidden_from.setdefault(topic, len(kafka.records[topic]))
        self._for_a_while(f"the end of {topic} is hidden", kafka.hidden_from.pop, topic, None)

    def lagging_watch(self, api=None, plural=None):
        api, plural = (
            api or self._api(),
            plural or self.random.choice(("pods", "pods", "nodes", "poddisruptionbudgets")),
        )
        seconds = self._for_a_while(f"{api.name}: the watch of {plural} lags", lambda: None)
        api.lagging[plural] = self.loop.time() + seconds

    def unseen_replacement(self):
        """A pod is asked for by its UID after another has taken its name, which the watch has yet to show."""
        cluster = self.random.choice(self.world.clusters)
        if pod := cluster.pods.get(f"cache-{self.random.randrange(3)}"):
            self.loop.note(f"fault: {cluster.name}: the watch of pods lags behind a replacement")
            cluster.api.lagging["pods"] = self.loop.time() + 12
            cluster.delete(pod, "other")
            life = cluster.life(pod)
            target = {"pod": {"namespace": "shop", "name": life.name, "uid": life.uid}}
            self.loop.outside(8, self.world.users.request, cluster, target)

    def broken_watches(self):
        api, expire = self._api(), self.random.random() < 0.5
        self.loop.note(f"fault: {api.name}: the watches {'expire' if expire else 'break'}")
        api.break_watches(expire)

    def refusals(self):
        cluster = self.random.choice(self.world.clusters)
        cluster.refusal = refusal = self.random.choice(_REFUSALS)
        self._for_a_while(
            f"{cluster.name} answers {refusal[1]['message']}", setattr, cluster, "refusal", None
        )


FAULTS = tuple(name for name in vars(Faults) if not name.startswith("_") and name != "ambush")
