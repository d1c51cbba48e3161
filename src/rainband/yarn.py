"""The public API of Storm on YARN, which `rainband.engines.yarn` implements."""

from rainband.engines.yarn.cluster import YarnCluster
from rainband.engines.yarn.plan import Plan
from rainband.engines.yarn.status import Status

__all__ = ["Plan", "Status", "YarnCluster"]
