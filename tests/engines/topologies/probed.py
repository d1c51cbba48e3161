"""Lets components on either engine report to a test's `Probe`, over a loopback socket."""

import json
import socket


class Probed:
    def initialize(self, storm_conf, context):
        self.link = socket.create_connection(("127.0.0.1", storm_conf["probe"])).makefile("rw")

    def report(self, topic, *values):
        print(json.dumps([topic, values]), file=self.link, flush=True)

    def query(self, question):
        self.report("?", question)
        return json.loads(self.link.readline())
