"""`rainband sample`: a uniform sample across files, topics and feeds.

The topology is in `job.py`: `spout.py` reads batches of rows, and `bolts.py` filters them and
updates the shared `memory`. The algorithm itself is `flow.sampling.sampler`.
"""

from rainband.flow.sampling.sampler import Sampler

__all__ = ["Sampler"]
