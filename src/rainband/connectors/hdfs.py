"""Files on HDFS, reached through WebHDFS, so that no Java is needed."""

from rainband.fs import Location, locate
from rainband.fs.hdfs.path import HdfsPath

__all__ = ["HdfsPath", "Location", "locate"]
