"""Checks the inputs that a bolt declares."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rainband.core.errors import TopologyError
from rainband.core.grouping import FieldsGrouping, Grouping
from rainband.core.node import Node, is_list_of
from rainband.core.streams import DEFAULT_STREAM, Stream
from rainband.core.topology import Spec, StreamRef


class Subscription(NamedTuple):
    source: str
    stream: Stream
    grouping: Grouping
    bolt: str


def subscriptions_of(
    node: Node, nodes: Mapping[str, Node], names: Mapping[Spec, str]
) -> Iterator[Subscription]:
    inputs = _list_inputs(node)
    if node.is_spout and inputs:
        raise TopologyError(f"{node} has inputs: remove them, or make it a Bolt.")
    if not node.is_spout and not inputs:
        raise TopologyError(f"{node} has no inputs: add spec(inputs=[...]).")
    seen = set()
    for (spec, stream_name), grouping in inputs:
        if spec not in names:
            raise TopologyError(
                f"{node} reads from a {spec.component_class.__name__} that is not in the "
                "topology: assign that spec to an attribute of the class."
            )
        source = nodes[names[spec]]
        if (stream := source.streams.get(stream_name)) is None:
            fix = f"select one of {list(source.streams)}" if source.streams else "declare outputs"
            raise TopologyError(
                f"{node} reads the stream {stream_name!r}, which {source.name!r} lacks: {fix}."
            )
        if (source.name, stream_name) in seen:
            raise TopologyError(f"{node} lists {source.name!r} twice in its inputs: remove one.")
        seen.add((source.name, stream_name))
        if grouping is None:
            grouping = Grouping.DIRECT if stream.direct else Grouping.SHUFFLE
        _check_grouping(node, source, stream, grouping)
        yield Subscription(source.name, stream, grouping, node.name)


def _list_inputs(node: Node) -> list[tuple[StreamRef, Any]]:
    inputs = node.spec.inputs or []
    if isinstance(inputs, Spec | StreamRef):
        inputs = [inputs]
    sources = list(inputs) if isinstance(inputs, Mapping) else inputs
    if not is_list_of(sources, Spec, StreamRef):
        raise TopologyError(
            f"{node} has inputs that are not specs: use the topology's own attributes, "
            'as in inputs=[lines] or inputs={words: Grouping.fields("word")}.'
        )
    return [
        (
            source[DEFAULT_STREAM] if isinstance(source, Spec) else source,
            inputs[source] if isinstance(inputs, Mapping) else None,
        )
        for source in sources
    ]


def _check_grouping(node: Node, source: Node, stream: Stream, grouping: object) -> None:
    origin = f"the stream {stream.name!r} of {source.name!r}"
    if not isinstance(grouping, Grouping):
        raise TopologyError(
            f"{node} groups {origin} by {grouping!r}: use a Grouping, such as Grouping.SHUFFLE, "
            "Grouping.fields(...) or Grouping.custom(function)."
        )
    if stream.direct and grouping is not Grouping.DIRECT:
        raise TopologyError(f"{node} reads {origin}, which is direct: use Grouping.DIRECT.")
    if not stream.direct and grouping is Grouping.DIRECT:
        raise TopologyError(
            f"{node} uses Grouping.DIRECT on {origin}: declare that as Stream(..., direct=True)."
        )
    for field in grouping.names if isinstance(grouping, FieldsGrouping) else ():
        if field not in stream.fields:
            raise TopologyError(
                f"{node} groups by {field!r}, which is not a field of {origin}: "
                f"use one of {list(stream.fields)}."
            )
