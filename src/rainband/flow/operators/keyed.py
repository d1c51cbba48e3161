"""The operators that keep something for each key, and answer each record at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rainband.flow.operators.base import KeyedState, Moment, Stateful
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import as_list
from rainband.flow.operators.timers import Expiry
from rainband.state import plain


@dataclass
class _Expiring(Stateful):
    lifetime: int | None

    @property
    def is_timed(self) -> bool:
        return self.lifetime is not None

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        renewals = restore("renewals")
        self._expiry = Expiry(renewals, self.lifetime) if self.lifetime else None
        # An earlier run may have had `expire_after` where this has none, or the other way round.
        self._untimed = self.state.values.keys() - renewals.values if self._expiry else set()
        for key in () if self._expiry else list(renewals.values):
            renewals.pop(key)

    def view(self, key: Any) -> Any:
        return plain.copy(self.state.values.get(key))

    def _forget_lapsed(self, now: int) -> None:
        self._renew(self._untimed, now)
        self._untimed.clear()
        for key in self._expiry.take_lapsed(now) if self._expiry else ():
            self.state.pop(key)

    def _renew(self, keys: Iterable[Any], now: int) -> None:
        if self._expiry:
            self._expiry.renew(keys, now)


class Distinct(_Expiring):
    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        self._forget_lapsed(moment.time)
        (rows,), seen = inputs, self.state.values
        firsts = rows.where(
            [key not in seen and seen.setdefault(key, True) for key in rows.keys or ()]
        )
        self.state.touched.update(dict.fromkeys(firsts.keys or (), True))
        self._renew(firsts.keys or (), moment.time)
        return firsts


@dataclass
class StatefulFlatMap(_Expiring):
    function: Callable[[Any, Any], tuple[Any, Iterable[Any]]]

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        self._forget_lapsed(moment.time)
        (rows,), states, function = inputs, self.state.values, self.function
        records = rows.values
        outputs: list[Any] = [()] * len(rows)

        def add(state: Any, position: int) -> Any:
            outputs[position] = ()
            state, made = function(state, records[position])
            outputs[position] = made if type(made) is tuple else as_list(made)
            return state

        changed = self.guard.fold(states, rows, lambda: None, add)
        self.state.touch(changed)
        self._renew(changed, moment.time)
        for key in changed:
            if states[key] is None:
                self.state.pop(key)
        return rows.expand(outputs)
