"""A stream that, like a queue's, resumes from its first tuple that was not acked."""

import os
import time

from witnessed import Witnessed

from rainband import Bolt, Grouping, ReliableSpout, Topology


class Queue(Witnessed, ReliableSpout):
    outputs = ["n"]

    def initialize(self, storm_conf, context):
        super().initialize(storm_conf, context)
        self.next = self.settled = self.ask("settled")
        self.acked, self.due = set(), 0

    def next_tuple(self):
        if time.monotonic() > self.due and not self.ask("stop"):
            self.due = time.monotonic() + 0.05
            for n in range(self.next, self.next + 50):
                self.emit([n], tup_id=n)
            self.next += 50
            self.tell("emitted", self.next)

    def ack(self, tup_id):
        self.acked.add(tup_id)
        while self.settled in self.acked:
            self.acked.remove(self.settled)
            self.settled += 1
            if self.settled % 50 == 0:
                self.tell("settled", self.settled)


class Relay(Bolt):
    outputs = ["n"]

    def process(self, tup):
        self.emit(tup.values)


class Keep(Witnessed, Bolt):
    def process_frame(self, tups):
        self.tell("pid", os.getpid())
        self.tell("kept", *(tup.values.n for tup in tups))


class Survivor(Topology):
    config = {"topology.message.timeout.secs": 5}
    queue = Queue.spec()
    relay = Relay.spec(inputs=[queue], par=2)
    keep = Keep.spec(inputs={relay: Grouping.fields("n")}, par=2)
