"""The Storm engine. `worker` runs on the cluster, and the rest on the user's machine."""

from rainband.engines.storm.cluster import Cluster
from rainband.engines.storm.packing import Packing
from rainband.engines.storm.thrift import Tls

__all__ = ["Cluster", "Packing", "Tls"]
