"""The options that name a cluster."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

_PEM = click.Path(exists=True, dir_okay=False)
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
            click.option(f"--tls-{name}", type=_PEM, envvar=own, help=help_)(with_cluster)
        return click.option(
            "--storm",
            metavar="HOST:PORT",
            envvar=variable,
            show_envvar=True,
            required=required,
            help="Nimbus's Thrift address, perhaps after tls://.",
        )(with_cluster)

    return decorate
