"""The ad hoc topology: the hash tables, the cosines and the recent posts are split over tasks.

rainband run examples/published/ad_hoc.py --workers 2 -o input=posts.jsonl -o tasks.tables=4
"""

from examples.published.candidates import Collisions, Tables
from examples.published.files import Posts, Write
from examples.published.neighbours import Best, Cosines, Decide, Recent
from examples.published.settings import SETTINGS
from examples.published.vectors import Vectors
from rainband import Grouping, Topology

ALL = Grouping.ALL


class AdHoc(Topology):
    config = SETTINGS | {"tasks.tables": 2, "tasks.cosines": 2, "tasks.recent": 2}

    posts = Posts.spec()
    vectors = Vectors.spec(inputs=[posts])
    tables = Tables.spec(inputs={vectors: ALL}, par="tasks.tables")
    collisions = Collisions.spec(inputs=[tables])
    cosines = Cosines.spec(inputs={vectors: ALL, collisions: ALL}, par="tasks.cosines")
    best = Best.spec(inputs=[cosines])
    recent = Recent.spec(inputs={vectors: ALL, best: ALL}, par="tasks.recent")
    novelty = Decide.spec(inputs=[vectors, best, recent])
    write = Write.spec(inputs=[posts, novelty])
