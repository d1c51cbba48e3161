"""A stock pystorm bolt."""

from pystorm import Bolt


class Shout(Bolt):
    def process(self, tup):
        word, extra = tup.values
        if word == "bad":
            self.fail(tup)
        else:
            self.emit([word.upper(), extra])
            self.ack(tup)


Shout.auto_ack = False
Shout().run()
