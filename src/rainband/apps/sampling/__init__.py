"""`rainband sample`: a uniform sample across files, topics and feeds."""

from rainband.flow.sampling.sampler import Sampler

__all__ = ["Sampler"]
