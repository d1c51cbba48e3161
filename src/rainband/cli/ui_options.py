"""The options that ask for the dashboard."""

import os
import re
import stat
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click


class Ui(NamedTuple):
    host: str = "127.0.0.1"
    port: int | None = None

    @property
    def stays(self) -> bool:
        """Whether a person can end it, with no program waiting for the end of its output."""
        return sys.stderr.isatty() and not stat.S_ISFIFO(os.fstat(1).st_mode)


def _parse_address(_: object, __: object, text: str | None) -> Ui | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(?:\[([^\]]+)\]:|([^:\[\]]+):)?([0-9]{1,5})", text)):
        raise click.BadParameter("write it as PORT or HOST:PORT, as in 8080 or [::1]:8080.")
    return Ui(match[1] or match[2] or Ui().host, int(match[3]))


address_option = click.option(
    "--ui-address",
    metavar="[HOST:]PORT",
    callback=_parse_address,
    help="Where the dashboard listens. Beyond loopback it needs RAINBAND_UI_TOKEN.  "
    "[default: 127.0.0.1:7246]",
)


def ui_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command receives `ui`, which is None unless the dashboard is wanted."""

    @click.option("--ui", "is_wanted", is_flag=True, help="Serve a live dashboard.")
    @address_option
    @wraps(command)
    def with_ui(is_wanted: bool, ui_address: Ui | None, **options: Any) -> Any:
        if ui := ui_address or (Ui() if is_wanted else None):
            from rainband.web import check_address

            check_address(*ui)  # Before any work is begun, or sent to a cluster.
        return command(ui=ui, **options)

    return with_ui
