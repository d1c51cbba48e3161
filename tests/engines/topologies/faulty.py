"""A spout that raises in mid-stream, and a bolt that raises at the end."""

from probed import Probed

from rainband import Bolt, Spout, Topology

SOURCE = [*range(9), None, *range(9, 20)]


class Flaky(Spout):
    outputs = ["n"]

    def next_tuple(self):
        if not SOURCE:
            self.done()
        elif (n := SOURCE.pop(0)) is None:
            raise ConnectionError
        else:
            self.emit([n], tup_id=n)


class Total(Probed, Bolt):
    count = 0

    def process(self, tup):
        self.count += 1
        self.report("seen", tup.values.n)

    def finish(self):
        self.report("finishing", self.count)
        raise ZeroDivisionError


class Faulty(Topology):
    flaky = Flaky.spec()
    total = Total.spec(inputs=[flaky])
