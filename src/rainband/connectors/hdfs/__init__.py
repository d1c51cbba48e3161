"""Files on HDFS, reached through WebHDFS, so that no Java is needed."""

from rainband.connectors.hdfs.locating import Location, locate
from rainband.connectors.hdfs.path import HdfsPath

__all__ = ["HdfsPath", "Location", "locate"]
