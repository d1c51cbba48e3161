import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

WORD_COUNT = Path(__file__).parents[2] / "examples" / "word_count.py"

JOB = """
from rainband import Bolt, Spout, Topology

class Numbers(Spout):
    outputs = ["n"]
    max_fails = 0
    n = 0

    def next_tuple(self):
        self.n += 1
        self.emit([self.n], tup_id=self.n)
        if self.n == self.storm_conf.get("last"):
            self.done()

class Invert(Bolt):
    def process(self, tup):
        1 / (tup.values.n - self.storm_conf.get("bad", 0))
        if tup.values.n == 1:
            print("flowing", flush=True)

    def finish(self):
        print("finished")

class Inverses(Topology):
    numbers = Numbers.spec()
    invert = Invert.spec(inputs=[numbers])
"""


def test_word_count_example(rainband, tmp_path):
    (tmp_path / "book.txt").write_text("to be or not to be\nto see\n")
    counts = rainband("run", WORD_COUNT, "-o", "path=book.txt").stdout.split()
    assert counts[:4] == ["3", "to", "2", "be"]
    assert rainband("run", WORD_COUNT).stdout.split()[:2] == ["5", "rain"]


def test_dead_letters_are_explained_and_fail_the_command(rainband, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = rainband("run", "job.py", "-o", "last=9", "-o", "bad=4", status=1)
    assert "Bolt 'invert' raised ZeroDivisionError" in done.stderr
    assert "on the tuple (4) from 'numbers'" in done.stderr
    assert 'job.py", line 17' in done.stderr
    assert json.loads((tmp_path / "Inverses.dead-letters.jsonl").read_text())["values"] == {"n": 4}


def test_ctrl_c_drains(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    command = [sys.executable, "-m", "rainband", "run", tmp_path / "job.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "flowing\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "finished\n"
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("job.py", None, "not a Python file"),
        ("job.py", "x = 1", "has no topology"),
        ("job.py", "from rainband.bolt import Bolt", "from the top: from rainband import"),
        ("job.py", "def broken(:", "SyntaxError"),
        ("job.py", JOB + "class Other(Inverses): ...", "job.py:Inverses or job.py:Other"),
        ("job.py", JOB + "    more = Invert.spec()", "Bolt 'more' has no inputs"),
        ("job.py", JOB + "import rainband; rainband.run(Inverses)", "__main__"),
        ("job.py", JOB + "    config = {'topology.message.timeout.sec': 1}", "timeout.secs"),
        ("random.py", JOB, "rename it"),
    ],
)
def test_mistakes_exit_with_2(rainband, tmp_path, name, source, message):
    (tmp_path / "jobs").mkdir()
    if source:
        (tmp_path / "jobs" / name).write_text(source)
    stderr = rainband("run", f"jobs/{name}", status=2).stderr
    assert message in stderr.replace("jobs/", "")


def test_one_of_several_topologies_can_be_named(rainband, tmp_path):
    (tmp_path / "job.py").write_text(JOB + "class Short(Inverses): config = {'last': 2}")
    assert rainband("run", "job.py:Short").stdout == "flowing\nfinished\n"


def test_a_streamparse_project_needs_only_its_imports_changed(rainband, tmp_path):
    parts = """
from rainband import Spout, TicklessBatchingBolt

class Pets(Spout):
    outputs = ["pet"]
    def next_tuple(self):
        self.emit(["cat"])
        self.done()

class Tally(TicklessBatchingBolt):
    secs_between_batches = 0.5
    def process_batch(self, key, tups):
        self.report_metric("pets", len(tups))
        self.logger.info("saw %s in process %d", tups[0].values.pet, self.pid)
        self.raise_exception(KeyError("dog"), tups[0])
"""
    pets = """
from rainband import Grouping, Topology
from parts.pets import Pets, Tally

class Zoo(Topology):
    pets = Pets.spec()
    tally = Tally.spec(inputs={pets: Grouping.fields("pet")}, par=2)
"""
    for path, source in [("src/parts/pets.py", parts), ("topologies/zoo.py", pets)]:
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(source)
    stderr = rainband("run", "topologies/zoo.py").stderr
    assert "tally: saw cat" in stderr
    assert "KeyError: 'dog'" in stderr
