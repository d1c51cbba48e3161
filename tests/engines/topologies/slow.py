"""A backlog that takes five times the message timeout to work through."""

import time

from rainband import Bolt, Spout, Topology


class Numbers(Spout):
    outputs = ["n"]

    def initialize(self, storm_conf, context):
        self.left = list(range(5000))

    def next_tuple(self):
        self.emit([0], tup_id=self.left.pop())
        if not self.left:
            self.done()


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.003)


class Backlog(Topology):
    config = {"topology.message.timeout.secs": 3}
    numbers = Numbers.spec()
    slow = Slow.spec(inputs=[numbers])
