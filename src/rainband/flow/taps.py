"""Joins to their sources the sinks that keep the input as it came."""

from copy import copy
from dataclasses import replace

from rainband.flow.graph import Graph
from rainband.flow.operators.ends import Prepare, Read, Tap, Write


def with_taps(graph: Graph) -> Graph:
    tapped = copy(graph)
    tapped.steps = steps = list(graph.steps)
    for write in graph.steps:
        if isinstance(write.operator, Write):
            prepare = steps[write.inputs[0]]
            read = steps[prepare.inputs[0]]
            match read.operator, prepare.operator:
                case Read(source), Prepare(plain) if sink := plain.tapping(source):
                    steps[prepare.number] = replace(
                        prepare, operator=Tap(read.number, sink), inputs=()
                    )
                    steps[write.number] = replace(write, operator=Write(sink))
    return tapped
