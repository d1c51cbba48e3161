"""Small components that many tests build topologies from."""

from rainband import Bolt, Spout, Topology


class Numbers(Spout):
    """Emits 0 to count - 1, each with itself as its id, and records what became of them."""

    outputs = ["n"]

    def __init__(self, count=0):
        self.left = iter(range(count))
        self.acked, self.failed = [], []

    def next_tuple(self):
        n = next(self.left, None)
        if n is None:
            self.done()
        else:
            self.emit([n], tup_id=n)

    def ack(self, tup_id):
        self.acked.append(tup_id)

    def fail(self, tup_id):
        self.failed.append(tup_id)
        super().fail(tup_id)


class Relay(Bolt):
    outputs = ["n"]

    def process(self, tup):
        self.emit(tup.values)


class Sink(Bolt):
    def process(self, tup):
        pass


def topology(config=None, **specs):
    return type("Sample", (Topology,), {"config": config or {}, **specs})


def chain(count, *bolts, spout=Numbers, config=None):
    """`numbers` feeding each bolt in turn. A bolt is named as its class, in lower case."""
    specs = {"numbers": (last := spout.spec(args=[count]))}
    for bolt in bolts:
        last = specs[bolt.__name__.lower()] = bolt.spec(inputs=[last])
    return topology(config, **specs)


def firsts(rows):
    return [row[0] for row in rows]
