"""Components that do all they can to take their worker down."""

import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from probed import Probed

from rainband import Bolt, Spout, Topology

print('{"command": "sync"}\nend')


class Few(Probed, Spout):
    outputs = ["n"]
    n = 0

    def next_tuple(self):
        if self.n < 3:
            print("x" * 100_000, file=sys.stderr)
            self.n += 1
            self.emit([self.n], tup_id=self.n)

    def ack(self, tup_id):
        self.report(f"{self.component_name} acked", tup_id)


class Noisy(Bolt):
    outputs = ["value"]

    def process(self, tup):
        print('{"command": "ack", "id": "0"}\nend')
        os.write(1, b"\xff\xfe\nend\n")
        sys.stdin.read()
        self.ack(tup)
        self.ack(tup)
        self.fail(tup)
        self.emit([lambda: 0], anchors=[tup])
        if tup.values.n == 1:
            self.emit([bytes(9 << 20)], anchors=[tup])
        self.report_metric("latest", tup.values.n)


class Quitter(Probed, Bolt):
    def initialize(self, storm_conf, context):
        super().initialize(storm_conf, context)
        self.report("quitter started", os.getpid())

    def process(self, tup):
        if self.query("quitter started") < 2:
            sys.exit(3)


class Slow(Bolt):
    has_slept = False

    def process(self, tup):
        if not self.has_slept:
            self.has_slept = True
            time.sleep(self.storm_conf["slow"])


class Flood(Spout):
    outputs = ["text"]

    def next_tuple(self):
        self.emit([os.urandom(200)])


class Trickle(Bolt):
    def process(self, tup):
        time.sleep(0.002)


class Look(Probed, Bolt):
    def initialize(self, storm_conf, context):
        super().initialize(storm_conf, context)
        sees_user = [Path(path).exists() for path in storm_conf["paths"]]
        self.report(
            "look", sees_user, bool(find_spec("numpy")), Path("notes/today.txt").read_text()
        )

    def process(self, tup):
        pass


class Unruly(Topology):
    config = {"topology.message.timeout.secs": 5}
    few = Few.spec()
    noisy = Noisy.spec(inputs=[few])
    look = Look.spec(inputs=[noisy])
    quitter = Quitter.spec(inputs=[few])
    patient = Few.spec()
    slow = Slow.spec(inputs=[patient])
    flood = Flood.spec()
    trickle = Trickle.spec(inputs=[flood])
