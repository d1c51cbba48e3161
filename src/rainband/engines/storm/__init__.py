"""The Storm engine. The `worker` package runs on the cluster, and the rest on the client."""

from rainband.engines.storm.cluster import Cluster
from rainband.engines.storm.packing import Packing
from rainband.engines.storm.thrift import Tls

__all__ = ["Cluster", "Packing", "Tls"]
