"""Outdated and uncommitted entries are never restored, and do not stay in the store."""

from contextlib import closing

import pytest

from rainband import Flow
from rainband.connectors import read_values, write_list
from rainband.flow import Model
from rainband.flow.runtime import changelog
from rainband.state import open_store, plain

EVERY_RECORD = {"rainband.batch.size": 1, "rainband.checkpoint.secs": 1e-9}


class Names(Model):
    """A name that comes a second time is erased, so that the run ends with a snapshot."""

    def __init__(self):
        self.names = set()

    def apply(self, name):
        self.erasures += name in self.names
        self.names ^= {name}
        return sorted(self.names)

    def save(self):
        return sorted(self.names)

    def restore(self, saved):
        assert not self.names, "only a new model may be restored"
        self.names = set(saved)


def in_a_model(names):
    return names.through(Names, name="names")


def by_key(names):
    def toggle(state, name):
        return (None if state else name), not state

    return names.key_by(str).stateful_map(toggle, name="names")


class State:
    """In SQLite."""

    def __init__(self, folder, build):
        self._folder, self._build, self._names = folder, build, []

    def run(self, *names):
        self._names += names
        flow, rows = Flow("stale"), []
        self._build(flow.read(read_values(self._names))).write(write_list(rows))
        flow.run(state=self._folder, config=EVERY_RECORD)
        return rows

    def entries(self):
        with closing(open_store(str(self._folder), "stale")) as store:
            names = store.names("state/names/")
            return dict(zip(names, store.read(names), strict=True))

    def add(self, entries):
        with closing(open_store(str(self._folder), "stale")) as store:
            store.acquire("test")
            store.write(store.next_epoch(), entries)

    def has_on_disk(self, text):
        return any(text.encode() in file.read_bytes() for file in self._folder.iterdir())


@pytest.mark.parametrize(
    "is_kept",
    [
        lambda name: name.endswith(".all"),
        lambda name: name.endswith(".all") and "/000000/" not in name,
        lambda name: not name.endswith(".all"),
        lambda name: True,
    ],
    ids=["snapshot", "later pieces", "log", "all"],
)
def test_a_model_is_restored_from_its_latest_snapshot(tmp_path, monkeypatch, is_kept):
    monkeypatch.setattr(changelog, "_PIECE_BYTES", 8)
    state = State(tmp_path, in_a_model)
    state.run("ana", "ben", "secret", "ben")
    state.run("cat")
    old = state.entries()
    state.run("secret")
    state.add(stale := {name: content for name, content in old.items() if is_kept(name)})
    assert state.run("dan") == [["ana", "cat", "dan"]]
    assert not stale.keys() & state.entries().keys()
    assert not state.has_on_disk("secret")


def test_an_uncommitted_snapshot_outdates_nothing(tmp_path):
    state = State(tmp_path, in_a_model)
    state.run("ana", "ben", "ben")
    state.run("cat")
    state.add({"state/names/model/000000/000000009999.all": plain.dump(["secret"])})
    assert state.run("dan") == [["ana", "cat", "dan"]]
    assert not state.has_on_disk("secret")


def test_a_compaction_at_the_last_checkpoint_removes_what_it_outdates(tmp_path, monkeypatch):
    state = State(tmp_path, by_key)
    state.run("ana", "secret")
    state.run("secret")
    monkeypatch.setattr(changelog, "_MIN_WASTE_BYTES", 0)
    state.run()
    assert not state.has_on_disk("secret")


def test_keyed_state_is_restored_from_each_key_groups_latest_snapshot(tmp_path, monkeypatch):
    state = State(tmp_path, by_key)
    state.run("ana", "secret")
    stale = state.entries()
    state.run("secret")
    with monkeypatch.context() as patch:
        patch.setattr(changelog, "_MIN_WASTE_BYTES", 0)
        state.run()
    state.add(stale)
    state.run()
    assert not state.has_on_disk("secret")
    assert state.run("ana", "secret") == [False, True]
