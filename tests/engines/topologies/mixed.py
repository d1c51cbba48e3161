"""Python between Storm's own Java test components and a pystorm bolt."""

from probed import Probed

from rainband import Bolt, Grouping, JavaBolt, JavaSpout, ShellBolt, Spout, Topology


class Lines(Probed, Spout):
    outputs = ["word", "extra"]
    sent = False

    def next_tuple(self):
        if not self.sent:
            self.sent = True
            for n, word in enumerate(["rain", "bad", "rain"]):
                self.emit([word, {"list": [0.1 + 0.2, n]}], tup_id=n)

    def ack(self, tup_id):
        self.report("acked", tup_id)


class Show(Probed, Bolt):
    def process(self, tup):
        self.report(tup.component, *tup.values)


class Mixed(Topology):
    names = JavaSpout.spec(
        full_class_name="org.apache.storm.testing.TestWordSpout", args_list=[], outputs=["word"]
    )
    lines = Lines.spec()
    counts = JavaBolt.spec(
        full_class_name="org.apache.storm.testing.TestGlobalCount",
        inputs={lines: Grouping.fields("word")},
        outputs=["global-count"],
        par=2,
    )
    shell = ShellBolt.spec(
        command="python3", script="shout.py", inputs=[lines], outputs=["word", "extra"], par=2
    )
    show = Show.spec(inputs=[names, counts, shell], par=2)
