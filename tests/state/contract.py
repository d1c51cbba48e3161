"""The tests that every `Store` must pass."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from rainband.state.store import FencedError, StateInUseError


class StoreContract:
    """A subclass gives the fixture `make_store`: each call makes another instance on one state."""

    @pytest.fixture
    def new_store(self, make_store):
        with ExitStack() as stack:
            yield lambda: stack.enter_context(closing(make_store()))

    @pytest.fixture
    def store(self, new_store):
        store = new_store()
        store.acquire("first run")
        return store

    def test_a_new_store_is_empty(self, store):
        assert store.names("") == []
        assert store.read(["a"]) == [None]
        assert store.read([]) == []

    def test_another_instance_reads_what_was_written(self, store, new_store):
        store.write(store.next_epoch(), {"a": b"1", "empty": b"", "é 😀": bytes(range(256))})
        found = new_store().read(["é 😀", "absent", "empty", "a", "a"])
        assert found == [bytes(range(256)), None, b"", b"1", b"1"]

    def test_an_instance_writes_without_acquiring(self, store, new_store):
        new_store().write(store.next_epoch(), {"a": b"1"})
        assert store.read(["a"]) == [b"1"]

    def test_a_write_replaces_and_removes_and_can_be_repeated(self, store):
        epoch = store.next_epoch()
        store.write(epoch, {"a": b"1", "b": b"2", "c": b"3"})
        for _ in range(2):
            store.write(epoch, {"a": b"4"}, removed={"b", "absent"})
            assert store.read(["a", "b", "c"]) == [b"4", None, b"3"]
            assert store.names("") == ["a", "c"]

    @pytest.mark.parametrize("prefix", ["", "a", "a/", "a%", "a_", "a*", "a[", "A", "é", "z"])
    def test_names_are_sorted_and_a_prefix_is_no_pattern(self, store, prefix):
        names = ["b", "a/2", "a/10", "a", "a/", "a0", "a%", "a_", "a*", "a[b]", "A/1", "é", "éa"]
        names += ["a/\uffff", "a/😀", "a/\U0010ffff", "a/\U0010ffffz"]
        store.write(store.next_epoch(), dict.fromkeys(names, b""))
        assert store.names(prefix) == sorted(name for name in names if name.startswith(prefix))

    def test_many_names_at_once(self, store):
        epoch = store.next_epoch()
        values = {f"n/{number:05}": b"%d" % number for number in range(40_000)}
        store.write(epoch, values)
        assert store.names("n/") == list(values)
        assert store.read(list(values)) == list(values.values())
        store.write(epoch, {}, removed=list(values)[1:])
        assert store.names("") == ["n/00000"]

    def test_a_large_value(self, store):
        value = bytes(range(256)) * 160_000
        store.write(store.next_epoch(), {"large": value, "view": memoryview(value)[1:9]})
        assert store.read(["large", "view"]) == [value, value[1:9]]

    def test_only_the_latest_epoch_can_write(self, store, new_store):
        old = store.next_epoch()
        store.write(old, {"a": b"1", "b": b"2"})
        latest = store.next_epoch()
        assert latest > old
        for epoch in (old, latest + 1):
            with pytest.raises(FencedError):
                new_store().write(epoch, {"a": b"3", "c": b"4"}, removed=["b"])
            with pytest.raises(FencedError):
                store.write(epoch, {})
        assert store.read(["a", "b", "c"]) == [b"1", b"2", None]

    def test_the_first_claim_of_an_epoch_wins(self, store, new_store):
        epoch, other = store.next_epoch(), new_store()
        assert store.claim(epoch, "task", "first")
        assert not other.claim(epoch, "task", "second")
        assert other.claim(epoch, "task", "first")
        assert other.claim(epoch, "another task", "second")
        assert store.names("") == []

    def test_a_new_epoch_drops_claims_and_refuses_late_ones(self, store):
        old = store.next_epoch()
        assert store.claim(old, "task", "first")
        latest = store.next_epoch()
        assert not store.claim(old, "task", "first")
        assert store.claim(latest, "task", "second")

    def test_one_of_many_claims_at_once_wins(self, store, make_store):
        epoch = store.next_epoch()

        def claim(token):
            with closing(make_store()) as own:
                return own.claim(epoch, "task", token)

        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(claim, "abcdefgh")) == 1

    def test_a_reader_never_sees_half_a_write(self, store, make_store):
        epoch, names = store.next_epoch(), [f"n{number}" for number in range(50)]

        def write():
            with closing(make_store()) as own:
                for version in range(30):
                    own.write(epoch, dict.fromkeys(names, b"%d" % version))

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            while not writing.done():
                assert len(set(store.read(names))) == 1
            writing.result()
        assert set(store.read(names)) == {b"29"}

    def test_a_second_run_is_refused_and_disturbs_nothing(self, store, make_store):
        epoch = store.next_epoch()
        for _ in range(2):
            with closing(make_store()) as second, pytest.raises(StateInUseError):
                second.acquire("second run")
        store.write(epoch, {"a": b"1"})
        assert store.next_epoch() > epoch

    def test_a_later_run_goes_on_from_an_earlier_one(self, new_store, make_store):
        watcher = new_store()
        with closing(make_store()) as first:
            first.acquire("first run")
            old = first.next_epoch()
            first.write(old, {"a": b"1"})
        second = new_store()
        second.acquire("second run")
        assert second.next_epoch() > old
        assert second.read(["a"]) == [b"1"]
        with pytest.raises(FencedError):
            watcher.write(old, {"a": b"2"})
