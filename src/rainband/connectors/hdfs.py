"""The public names for files on HDFS. Access is through WebHDFS, so no Java is needed."""

from rainband.fs import Location, locate
from rainband.fs.hdfs.path import HdfsPath

__all__ = ["HdfsPath", "Location", "locate"]
