"""What every task knows of the run that it belongs to."""

import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from rainband.apps.sampling.inputs import SampleInput, assign_numbers, find_inputs
from rainband.apps.sampling.memory import SharedMemory, open_memory, process_memory
from rainband.apps.sampling.memory.sqlite import FILE_NAME
from rainband.apps.sampling.options import NAME, SampleOptions
from rainband.apps.sampling.readers import create_reader
from rainband.apps.sampling.schemas import RowSchema, SchemasById
from rainband.core.errors import UsageError
from rainband.flow.sampling.rounds import random_seed
from rainband.flow.sampling.sampler import Sampler, min_retained
from rainband.flow.times import duration_micros
from rainband.fs import parse_location, path_for_cluster
from rainband.state import is_folder, open_store
from rainband.state.store import FORMAT

SCHEMAS, POSITIONS, ENDED = "shapes", "positions", "ended"
"""Subjects of the notes that spouts leave in the memory."""


class SampleRun(msgspec.Struct):
    id: str
    state: str
    is_lasting: bool
    options: SampleOptions
    """With the seed that the state has."""
    inputs: list[SampleInput]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "SampleRun":
        return msgspec.convert(config[NAME], cls)

    @property
    def is_live(self) -> bool:
        """Whether its input may never end."""
        return self.is_endless or any(each.kind == "pipe" for each in self.inputs)

    @property
    def is_endless(self) -> bool:
        return self.options.follow or any(each.kind == "feeds" for each in self.inputs)

    def as_config(self) -> dict[str, Any]:
        return {NAME: msgspec.to_builtins(self)}

    def open_memory(self) -> SharedMemory:
        return open_memory(self.state, NAME, waits_for_disk=self.is_lasting)

    def sampler(self, memory: SharedMemory) -> Sampler:
        options, fewest = self.options, min_retained(is_grouped=self.options.by is not None)
        return Sampler(
            options.size, window=options.window, seed=options.seed, memory=memory, fewest=fewest
        )


def load_schemas(memory: SharedMemory) -> SchemasById:
    return {int(key): RowSchema(*fields) for key, fields in memory.get_metadata(SCHEMAS).items()}


_SETTINGS = "settings"


@contextmanager
def prepare_run(
    options: SampleOptions, state: str | None, *, workers: int = 1, is_on_cluster: bool = False
) -> Iterator[SampleRun]:
    """Other runs are kept away from the state until the end. Without one, it is temporary."""
    run_id, is_lasting = secrets.token_hex(8), state is not None
    inputs = find_inputs(options.inputs, follow=options.follow)
    sources = [create_reader(each, options).source for each in inputs]
    if is_on_cluster:
        open_store(state or ".", NAME).check_for_cluster()
        for source in sources:
            source.check_for_cluster()
        inputs = list(map(_with_cluster_path, inputs))
    if not is_lasting and any(each.acknowledges for each in sources):
        raise UsageError("Senders are told that their posts are safe, so add --state DIR.")
    with ExitStack() as stack:
        if state is not None:
            state = _absolute(state)
            stack.enter_context(closing(open_store(state, NAME))).acquire(run_id)
        elif workers == 1:
            state = stack.enter_context(process_memory(run_id))
        else:
            state = stack.enter_context(tempfile.TemporaryDirectory(prefix="rainband-"))
        # While one connection stays open, the others need not tidy up as they close.
        memory = stack.enter_context(closing(open_memory(state, NAME, waits_for_disk=is_lasting)))
        yield SampleRun(
            run_id,
            state,
            is_lasting,
            _reconcile_settings(options, memory),
            assign_numbers(inputs, memory),
        )


def load_saved_run(state: str, out: str | None, **asked: Any) -> SampleRun:
    """One that only reads the sample, perhaps while another run adds to it."""
    if not is_folder(state := _absolute(state)) or Path(state, FILE_NAME).exists():
        with closing(open_memory(state, NAME)) as memory:
            if saved := _saved_settings(memory):
                given = {name: it for name, it in asked.items() if it is not None}
                _refuse_changes(saved, saved | given)
                return SampleRun("", state, True, SampleOptions(inputs=[], out=out, **saved), [])
    raise UsageError("That state has no sample: check --state, or name an INPUT.")


def _with_cluster_path(found: SampleInput) -> SampleInput:
    is_file = found.kind in ("file", "pattern")
    return (
        found._replace(names=[path_for_cluster(parse_location(found.names[0]))])
        if is_file
        else found
    )


def _absolute(state: str) -> str:
    return str(Path(state).expanduser().absolute()) if is_folder(state) else state


def _saved_settings(memory: SharedMemory) -> dict[str, Any]:
    saved = memory.get_metadata(_SETTINGS)
    if saved.pop("format", FORMAT) > FORMAT:
        raise UsageError("The state was made by a later Rainband: upgrade, or use a new state.")
    return saved


def _reconcile_settings(options: SampleOptions, memory: SharedMemory) -> SampleOptions:
    """Return the options with the state's seed."""
    if options.window is not None:
        duration_micros(options.window, "--window")
    saved = _saved_settings(memory)
    if not (memory.get_metadata(POSITIONS) or any(memory.candidates())):
        saved = {}  # A run that failed at once binds nobody.
    if options.seed is None:
        options = replace(options, seed=saved.get("seed", random_seed()))
    _refuse_changes(saved, options.shape)
    memory.put_metadata(_SETTINGS, {"format": FORMAT, **options.shape})
    return options


def _refuse_changes(saved: dict[str, Any], asked: dict[str, Any]) -> None:
    for name, before in saved.items():
        if before != (now := asked[name]):
            option = f"--{name.replace('_', '-')}"
            was, is_now = (
                f"no {option}" if it is None else f"{option} {it}" for it in (before, now)
            )
            raise UsageError(
                f"The state was made with {was}, and this run has {is_now}: "
                "change that back, or use a new state."
            )
