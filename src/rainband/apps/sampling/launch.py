"""Checks the options against the place where the job is to run, and against its state."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rainband.apps.sampling.inputs import Input, find_inputs, numbered
from rainband.apps.sampling.memory import SharedMemory, open_memory, process_memory
from rainband.apps.sampling.memory.sqlite import FILE_NAME
from rainband.apps.sampling.options import NAME, Options
from rainband.apps.sampling.reading import reader_of
from rainband.apps.sampling.run import POSITIONS, Run
from rainband.core.errors import UsageError
from rainband.core.places import at, for_cluster
from rainband.flow.sampling.hashes import random_seed
from rainband.flow.times import length_of
from rainband.state import is_folder, open_store
from rainband.state.store import FORMAT

_SETTINGS = "settings"


@contextmanager
def prepared(
    options: Options, state: str | None, *, workers: int = 1, is_on_cluster: bool = False
) -> Iterator[Run]:
    """Other runs are kept away from the state until the end. Without one, it is temporary."""
    run_id, is_lasting = secrets.token_hex(8), state is not None
    inputs = find_inputs(options.inputs, follow=options.follow)
    sources = [reader_of(each, options).source for each in inputs]
    if is_on_cluster:
        open_store(state or ".", NAME).check_for_cluster()
        for source in sources:
            source.check_for_cluster()
        inputs = list(map(_as_workers_name_it, inputs))
    if not is_lasting and any(each.acknowledges for each in sources):
        raise UsageError("Senders are told that their posts are safe, so add --state DIR.")
    with ExitStack() as stack:
        if state is not None:
            state = _in_full(state)
            stack.enter_context(closing(open_store(state, NAME))).acquire(run_id)
        elif workers == 1:
            state = stack.enter_context(process_memory(run_id))
        else:
            state = stack.enter_context(tempfile.TemporaryDirectory(prefix="rainband-"))
        # While one connection stays open, the others need not tidy up as they close.
        memory = stack.enter_context(closing(open_memory(state, NAME, waits_for_disk=is_lasting)))
        yield Run(run_id, state, is_lasting, _agree(options, memory), numbered(inputs, memory))


def saved_run(state: str, out: str | None, **asked: Any) -> Run:
    """One that only reads the sample, perhaps while another run adds to it."""
    if not is_folder(state := _in_full(state)) or Path(state, FILE_NAME).exists():
        with closing(open_memory(state, NAME)) as memory:
            if saved := _saved_settings(memory):
                given = {name: it for name, it in asked.items() if it is not None}
                _refuse_changes(saved, saved | given)
                return Run("", state, True, Options(inputs=[], out=out, **saved), [])
    raise UsageError("That state has no sample: check --state, or name an INPUT.")


def _as_workers_name_it(found: Input) -> Input:
    is_file = found.kind in ("file", "pattern")
    return found._replace(names=[for_cluster(at(found.names[0]))]) if is_file else found


def _in_full(state: str) -> str:
    return str(Path(state).expanduser().absolute()) if is_folder(state) else state


def _saved_settings(memory: SharedMemory) -> dict[str, Any]:
    saved = memory.notes(_SETTINGS)
    if saved.pop("format", FORMAT) > FORMAT:
        raise UsageError("The state was made by a later Rainband: upgrade, or use a new state.")
    return saved


def _agree(options: Options, memory: SharedMemory) -> Options:
    """Return the options with the state's seed."""
    if options.window is not None:
        length_of(options.window, "--window")
    saved = _saved_settings(memory)
    if not (memory.notes(POSITIONS) or any(memory.candidates())):
        saved = {}  # A run that failed at once binds nobody.
    if options.seed is None:
        options = replace(options, seed=saved.get("seed", random_seed()))
    _refuse_changes(saved, options.shape)
    memory.note(_SETTINGS, {"format": FORMAT, **options.shape})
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
