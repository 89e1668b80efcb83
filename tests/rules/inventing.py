"""Invents scenarios like the recorded random ones, with the answers of the model."""

import random

from broker import Broker, answers

KEYS = ["", "a", "b", "a.b", "a..b", "a.b.c"]
PATTERNS = [*KEYS, "#", "*", "a.*", "#.b", "a.#.c"]
MODES = ["all", "any", "all-with-x", "any-with-x"]
TYPES = ["direct", "fanout", "topic", "headers"]
RULES = {
    "x-max-length": range(5),
    "x-max-length-bytes": [8, 12, 24],
    "x-overflow": ["drop-head", "reject-publish", "reject-publish-dlx"],
    "x-max-priority": [1, 3, 5],
}
WEIGHTS = {
    **{"publish": 24, "get": 18, "settle": 14, "depth": 5, "bind": 4, "unbind": 1},
    **{"advance": 3, "purge": 1, "restart": 0.5, "replace": 0.5},
}


class Inventor:
    def __init__(self, seed):
        self.chance, self.broker, self.steps = random.Random(seed), Broker(seed), []
        self.pick = self.chance.choice
        self.queues = [f"q{number}" for number in range(self.chance.randint(1, 3))]
        self.exchanges = [f"x{number}" for number in range(self.chance.randint(1, 3))]

    def add(self, op, **fields):
        step = {"op": op, **fields}
        self.steps.append({**step, "expect": self.broker.answer(step)})

    def some(self, share, choices):
        return {
            name: self.pick(each) for name, each in choices.items() if self.chance.random() < share
        }

    def headers(self):
        return self.some(0.5, dict.fromkeys(["h", "i", "x-j"], (1, "1", True, None)))

    def declare_queue(self, name):
        """A queue that letters come to has no TTL: they come at the sweep, not at the deadline."""
        arguments = self.some(0.4, RULES)
        dead = name.endswith("-dead")
        if not dead:
            arguments |= self.some(0.3, {"x-message-ttl": [0, 4000, 9000]})
        onward = name.removesuffix("-dead") if dead else self.pick([name, *[f"{name}-dead"] * 4])
        if self.chance.random() < (0.4 if dead else 0.85):
            arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": onward}
        self.add("declare_queue", queue=name, arguments=arguments)

    def any_queue(self):
        return self.pick(self.queues) + self.pick(["", "", "-dead"])

    def publish(self):
        exchange = self.pick(["", self.pick(self.exchanges)])
        self.add(
            "publish",
            exchange=exchange,
            key=self.pick(KEYS if exchange else self.queues),
            body=f"m{len(self.steps)}" + "." * self.pick([0, 0, 2, 5, 10]),
            headers=self.headers(),
            **self.some(0.5, {"priority": range(7), "ttl_ms": [0, 4000, 9000, 3_600_000]}),
            **self.some(0.15, {"persistent": [False]}),
        )

    def get(self, queue=None):
        self.add("get", queue=queue or self.any_queue(), **{"as": f"d{len(self.steps)}"})

    def settle(self):
        if held := list(self.broker.held):
            self.add(self.pick(["ack", *["requeue", "reject"] * 2]), delivery=self.pick(held))

    def depth(self):
        self.add("depth", queue=self.any_queue())

    def purge(self):
        self.add("purge", queue=self.any_queue())

    def bind(self):
        kind, ends = self.pick([("to_exchange", self.exchanges), *[("queue", self.queues)] * 3])
        self.add(
            "bind",
            exchange=self.pick(self.exchanges),
            key=self.pick(PATTERNS),
            arguments=self.headers() | self.some(0.8, {"x-match": MODES}),
            **{kind: self.pick(ends)},
        )

    def unbind(self):
        bound = self.pick([step for step in self.steps if step["op"] == "bind"])
        self.add(**{**bound, "op": "unbind"})

    def advance(self):
        self.add("advance", ms=5000)

    def restart(self):
        self.add("restart")

    def replace(self):
        self.add("delete_queue", queue=(name := self.any_queue()))
        self.declare_queue(name)

    def scenario(self):
        for name in self.queues:
            self.declare_queue(f"{name}-dead")
            self.declare_queue(name)
        for name in self.exchanges:
            spare = self.some(0.4, {"alternate-exchange": [*self.exchanges, "missing"]})
            self.add("declare_exchange", exchange=name, type=self.pick(TYPES), arguments=spare)
        for _ in range(3):
            self.bind()
        for action in self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=70):
            getattr(self, action)()
        for name, queue in self.broker.queues.items():
            for _ in range(len(queue.ready) + 1):
                self.get(name)
        return {"steps": self.steps}


def invent(seed):
    """None if it is a race."""
    scenario = Inventor(seed).scenario()
    expected = [step["expect"] for step in scenario["steps"]]
    return scenario if all(answers(scenario, turn) == expected for turn in range(8)) else None
