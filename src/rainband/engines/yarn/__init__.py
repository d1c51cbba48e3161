"""Runs a Storm cluster in YARN containers. `rainband.yarn` exports the public names.

The Python modules run on the client. The `container` folder holds the application master and the
daemons' launcher, in Java, which each node compiles when a container starts.
"""
