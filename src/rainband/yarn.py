"""Storm in the containers of a YARN cluster. `container` runs on the nodes, and the rest here."""

from rainband.engines.yarn.cluster import YarnCluster
from rainband.engines.yarn.plan import Plan
from rainband.engines.yarn.status import Status

__all__ = ["Plan", "Status", "YarnCluster"]
