"""Lets components on either engine tell a test what they see, over a loopback socket."""

import json
import socket


class Witnessed:
    def initialize(self, storm_conf, context):
        self.link = socket.create_connection(("127.0.0.1", storm_conf["witness"])).makefile("rw")

    def tell(self, topic, *facts):
        print(json.dumps([topic, facts]), file=self.link, flush=True)

    def ask(self, question):
        self.tell("?", question)
        return json.loads(self.link.readline())
