"""A stream that, like a queue's, resumes from its first tuple that was not acked."""

import os
import time

from probed import Probed

from rainband import Bolt, Grouping, ReliableSpout, Topology


class Queue(Probed, ReliableSpout):
    outputs = ["n"]

    def initialize(self, storm_conf, context):
        super().initialize(storm_conf, context)
        self.next = self.settled = self.query("settled")
        self.acked, self.due = set(), 0

    def next_tuple(self):
        if time.monotonic() > self.due and not self.query("stop"):
            self.due = time.monotonic() + 0.05
            for n in range(self.next, self.next + 50):
                self.emit([n], tup_id=n)
            self.next += 50
            self.report("emitted", self.next)

    def ack(self, tup_id):
        self.acked.add(tup_id)
        while self.settled in self.acked:
            self.acked.remove(self.settled)
            self.settled += 1
            if self.settled % 50 == 0:
                self.report("settled", self.settled)


class Relay(Bolt):
    outputs = ["n"]

    def process(self, tup):
        self.emit(tup.values)


class Keep(Probed, Bolt):
    def process_frame(self, tups):
        self.report("pid", os.getpid())
        self.report("kept", *(tup.values.n for tup in tups))


class Survivor(Topology):
    config = {"topology.message.timeout.secs": 5}
    queue = Queue.spec()
    relay = Relay.spec(inputs=[queue], par=2)
    keep = Keep.spec(inputs={relay: Grouping.fields("n")}, par=2)
