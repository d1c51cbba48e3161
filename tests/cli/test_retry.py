"""Dead letters are replayed with their original values, and none is lost."""

import json
from datetime import date

import pytest

from rainband import BatchingBolt, Bolt, Grouping, UsageError, run
from rainband.engines.local.retry import retry
from tests.parts import Numbers, topology

SHOP = """
from datetime import date
from rainband import Bolt, Spout, Topology

class Orders(Spout):
    outputs = ["key", "day", "raw"]

    def initialize(self, storm_conf, context):
        print("reading")

    def next_tuple(self):
        for n in (1, 2, 3):
            self.emit([(n, "a"), date(2024, 1, n), bytes([n])])
        self.done()

class Save(Bolt):
    def process(self, tup):
        assert tup.values.key[0] <= self.storm_conf["most"]
        print(tup.component, *tup.values)

class Shop(Topology):
    orders = Orders.spec()
    save = Save.spec(inputs=[orders])
"""


def test_a_mended_bolt_gets_the_values_that_json_would_have_changed(rainband, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    rainband("run", "shop.py", "-omost=1", "--dead-letters=new/bad.jsonl", status=1)
    done = rainband("retry", "shop.py", "new/bad.jsonl", "-omost=2", status=1)
    assert done.stdout == "orders (2, 'a') 2024-01-02 b'\\x02'\n"
    assert "1 dead letter in" in done.stderr
    done = rainband("retry", "shop.py", "new/bad.again.jsonl", "-omost=3")
    assert done.stdout == "orders (3, 'a') 2024-01-03 b'\\x03'\n"
    assert len((tmp_path / "new" / "bad.jsonl").read_text().splitlines()) == 2


class Untracked(Numbers):
    def emit(self, tup, tup_id):
        super().emit(tup)


def feeding(bolt, grouping=Grouping.SHUFFLE, spout=Untracked):
    numbers = spout.spec(args=[6])
    return topology(numbers=numbers, sink=bolt.spec(inputs={numbers: grouping}, par=3))


def recording(seen):
    class Recording(Bolt):
        def process(self, tup):
            seen.append((self.task_id, tup.values.n))

    return Recording


class Broken(Bolt):
    def process(self, tup):
        raise KeyError


@pytest.mark.parametrize("grouping", [Grouping.ALL, Grouping.SHUFFLE, Grouping.fields("n")])
def test_each_task_gets_what_it_missed(tmp_path, grouping):
    wanted, seen, file = [], [], tmp_path / "bad.jsonl"
    run(feeding(recording(wanted), grouping), dead_letters=file)
    run(feeding(Broken, grouping), dead_letters=file)
    assert retry(feeding(recording(seen), grouping), file).dead_letters == 0
    assert sorted(seen) == sorted(wanted)


def test_a_tuple_that_still_fails_spares_its_batch(tmp_path):
    class Inverses(BatchingBolt):
        def process_batch(self, key, tups):
            sum(1 / tup.values.n for tup in tups)

    run(feeding(Broken), dead_letters=tmp_path / "bad.jsonl")
    assert retry(feeding(Inverses), tmp_path / "bad.jsonl")[:2] == (6, 1)


def test_a_run_of_failures_does_not_stop_it(tmp_path):
    class Jumpy(feeding(Broken)):
        config = {"rainband.max.failures.in.a.row": 2}

    run(feeding(Broken), dead_letters=tmp_path / "bad.jsonl")
    assert retry(Jumpy, tmp_path / "bad.jsonl")[:2] == (6, 6)


def test_lines_that_cannot_be_fed_in_are_kept(tmp_path, caplog):
    class Odd(Numbers):
        def next_tuple(self):
            self.emit([object()])
            self.emit([date(2024, 1, 1)])
            self.reject("torn", "no number")
            self.done()

    (file := tmp_path / "bad.jsonl").write_text('{"cut sh')
    run(feeding(Broken, Grouping.GLOBAL, Odd), dead_letters=file)
    *unusable, usable = file.read_text().splitlines()
    corrected = json.loads(usable) | {"values": {"n": 7}, "exact": {}}
    file.write_text("\r\n".join([json.dumps(corrected), "", *unusable]), "utf-8-sig")
    outcome = retry(feeding(recording(seen := [])), file)
    assert [n for _, n in seen] == [7]
    assert outcome.dead_letter_file.read_text().splitlines() == unusable
    assert outcome.dead_letters == 3
    assert "'n' is not plain data" in caplog.text
    with pytest.raises(UsageError, match="is being read"):
        retry(feeding(Broken), file, dead_letters=file)
