"""Files on HDFS, reached through WebHDFS, so that no Java is needed."""

from rainband.core.hdfs.path import HdfsPath
from rainband.core.places import Location, locate

__all__ = ["HdfsPath", "Location", "locate"]
