"""The options that several commands share."""

import codecs
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

if TYPE_CHECKING:
    pass

F = TypeVar("F", bound=Callable[..., Any])


def _check_encoding(_: object, __: object, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter("use one that Python knows, such as cp1252 or utf-16.") from None
    return codecs.lookup(name).name


def parse_settings(_: object, __: object, options: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise click.BadParameter("write it as KEY=VALUE.")
        try:
            config[key] = json.loads(value)
        except ValueError:
            config[key] = {"True": True, "False": False, "None": None}.get(value, value)
    return config


def check_jsonl_name(_: object, __: object, name: str | None) -> str | None:
    if name not in (None, "-") and not str(name).lower().endswith((".jsonl", ".ndjson")):
        raise click.BadParameter("end the name in .jsonl, or use - for standard output.")
    return name


def split_lists(_: object, __: object, lists: tuple[str, ...]) -> list[str]:
    return [each.strip() for listed in lists for each in listed.split(",") if each.strip()]


def option_group(name: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """The command receives their values as one dict, under this name."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_group(**given: Any) -> Any:
            group = {key: given.pop(key) for key in options}
            return command(**{name: group}, **given)

        for option in reversed(list(options.values())):
            with_group = option(with_group)
        return with_group

    return decorate


def column_options(*roles: str) -> Callable[[F], F]:
    """The command receives each as `ROLE_column`."""

    def decorate(command: F) -> F:
        for role in reversed(roles):
            help_ = f"The column or a.b path of the {role}."
            click.option(f"--{role}-column", metavar="NAME", help=help_)(command)
        return command

    return decorate


config_option = click.option(
    "-o",
    "--option",
    "config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A setting on top of the topology's config. VALUE is JSON, or else text.",
)
kafka_option = click.option(
    "--kafka-option",
    "kafka_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A setting of librdkafka's. The value env:NAME is read from that variable.",
)
workers_option = click.option(
    "--workers", default=1, metavar="N", help="How many processes share the work.  [default: 1]"
)
state_option = click.option(
    "--state",
    metavar="DIR|URL",
    help="A folder or redis://HOST:PORT. A flow is checkpointed there, and resumes from it.",
)
dead_letters_option = click.option(
    "--dead-letters",
    metavar="FILE",
    help="Where records that keep failing are added.  [default: NAME.dead-letters.jsonl]",
)
encoding_option = click.option(
    "--encoding", default="utf-8", metavar="NAME", callback=_check_encoding, show_default=True
)
day_first_option = click.option(
    "--day-first/--month-first",
    default=None,
    help="How to read 03/04/2024, if the file's other dates do not tell.",
)


json_option = click.option("--json", "wants_json", is_flag=True, help="Print JSON.")


class UiAddress(NamedTuple):
    host: str = "127.0.0.1"
    port: int | None = None

    @property
    def stays(self) -> bool:
        """Whether a person can end it, with no program waiting for the end of its output."""
        return sys.stderr.isatty() and not stat.S_ISFIFO(os.fstat(1).st_mode)


def _parse_ui_address(_: object, __: object, text: str | None) -> UiAddress | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(?:\[([^\]]+)\]:|([^:\[\]]+):)?([0-9]{1,5})", text)):
        raise click.BadParameter("write it as PORT or HOST:PORT, as in 8080 or [::1]:8080.")
    return UiAddress(match[1] or match[2] or UiAddress().host, int(match[3]))


ui_address_option = click.option(
    "--ui-address",
    metavar="[HOST:]PORT",
    callback=_parse_ui_address,
    help="Where the dashboard listens. Beyond loopback it needs RAINBAND_UI_TOKEN.  "
    "[default: 127.0.0.1:7246]",
)


def ui_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command receives `ui`, which is None unless the dashboard is wanted."""

    @click.option("--ui", "is_wanted", is_flag=True, help="Serve a live dashboard.")
    @ui_address_option
    @wraps(command)
    def with_ui(is_wanted: bool, ui_address: UiAddress | None, **options: Any) -> Any:
        if ui := ui_address or (UiAddress() if is_wanted else None):
            from rainband.web import check_address

            check_address(*ui)  # Before any work is begun, or sent to a cluster.
        return command(ui=ui, **options)

    return with_ui


PEM_FILE = click.Path(exists=True, dir_okay=False)
_TLS_FILES = {
    "ca": "The authority that signed Nimbus's certificate.",
    "cert": "Your certificate, for Nimbus.",
    "key": "That certificate's private key.",
}


def storm_options(
    *, required: bool = True, variable: str | None = "RAINBAND_STORM"
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The command receives `cluster`, which is None if it is optional and not named."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_cluster(storm: str | None, **options: Any) -> Any:
            files = [options.pop(f"tls_{name}") for name in _TLS_FILES]
            if not (storm or required):
                return command(cluster=None, **options)
            from rainband.engines.storm import Cluster, Tls

            tls = Tls(*files) if any(files) else None
            return command(cluster=Cluster(storm or "", tls), **options)

        for name, help_ in reversed(_TLS_FILES.items()):
            own = f"RAINBAND_TLS_{name.upper()}"
            click.option(f"--tls-{name}", type=PEM_FILE, envvar=own, help=help_)(with_cluster)
        return click.option(
            "--storm",
            metavar="HOST:PORT",
            envvar=variable,
            show_envvar=True,
            required=required,
            help="Nimbus's Thrift address, perhaps after tls://.",
        )(with_cluster)

    return decorate
