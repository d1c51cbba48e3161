"""The DRPC client, which calls a function of a running job on either engine."""

from typing import TYPE_CHECKING

from rainband.core.drpc import DEFAULT_TIMEOUT_SECS, as_arguments

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


def call(
    function: str,
    args: object = "",
    *,
    storm: "str | Cluster | None" = None,
    timeout: float = DEFAULT_TIMEOUT_SECS,
) -> str:
    """Call a function of a job on this machine, or on the cluster whose Nimbus is at `storm`.

    Returns the function's result as text. Arguments that are not text are sent as JSON.

    Raises:
        CallError: The topology failed or did not answer. The message has the cause.
    """
    from rainband.engines.local.call_server import call_local_job
    from rainband.engines.storm import Cluster

    text = as_arguments(args)
    if storm is None:
        return call_local_job(function, text, timeout)
    return (Cluster(storm) if isinstance(storm, str) else storm).call(function, text, timeout)
