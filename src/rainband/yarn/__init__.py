"""Storm in the containers of a YARN cluster. `container` runs on the nodes, and the rest here."""

from rainband.yarn.cluster import YarnCluster
from rainband.yarn.plan import Plan
from rainband.yarn.status import Status

__all__ = ["Plan", "Status", "YarnCluster"]
