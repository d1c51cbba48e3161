"""The topology of maximum scalability: as the ad hoc one, with the making of vectors split too.

rainband run examples/published/maximum_scalability.py --workers 2 -o tasks.partial_counts=4
"""

from examples.published.ad_hoc import ALL, AdHoc
from examples.published.vectors import Assemble, Frequencies, PartialCounts, PartialVectors, Words


class MaximumScalability(AdHoc):
    config = AdHoc.config | {"tasks.partial_counts": 2, "tasks.partial_vectors": 2}

    words = Words.spec(inputs=[AdHoc.posts])
    partial_counts = PartialCounts.spec(inputs={words: ALL}, par="tasks.partial_counts")
    frequencies = Frequencies.spec(inputs=[partial_counts])
    partial_vectors = PartialVectors.spec(inputs={frequencies: ALL}, par="tasks.partial_vectors")
    vectors = Assemble.spec(inputs=[words, frequencies, partial_vectors])
