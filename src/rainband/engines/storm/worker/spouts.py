"""Runs a spout in lock-step with Storm: one command, any emits, and then `sync`."""

from typing import Any

from rainband.core.runtime.spout_task import SpoutTask
from rainband.engines.storm.worker.runner import Runner


class SpoutRunner(Runner[SpoutTask]):
    task_class = SpoutTask
    _active = _is_retiring = False

    def _step(self) -> None:
        for message, _ in self.pipe.receive():
            self._obey(message["command"], message.get("id"))
            self.pipe.send({"command": "sync"})

    def _obey(self, command: str, tuple_id: Any) -> None:
        if command in ("activate", "deactivate"):
            self._active = command == "activate"
        self._keep_up()
        if task := self.task:
            with self._guard():
                if command in ("ack", "fail") and (root := self.host.root_of(tuple_id)) is not None:
                    task.report(root, succeeded=command == "ack")
                task.set_active(self._active and not self._is_retiring)
                task.poll()
                if self._is_retiring and not task.ledger.pending:
                    self._discard_task()
                    self._is_retiring = False
                    self.host.generation += 1
                else:
                    self.finished = task.exhausted and not task.ledger.pending

    def _recover(self) -> None:
        """It is asked for no more tuples, but stays until those that it emitted have settled."""
        self._is_retiring = self.task is not None
