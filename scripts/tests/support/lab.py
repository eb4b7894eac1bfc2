# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Keeping a rig booted for as long as tests want it."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

from rig import cluster, paths

from . import programs
from .hosts import Hosts
from .rigs import RIGS


class Lab:
    def __init__(self):
        self._stack = ExitStack()
        self._name = None
        self._hosts = None
        self._boots = Counter()

    def hosts(self, name):
        if name == self._name:
            return self._hosts
        config = RIGS[name]
        if RIGS.get(self._name) == replace(config, transport="rust"):
            self._hosts = Hosts.of([host.guest for host in self._hosts], config)
            # Both unload first, or rds_rdma would inherit the last test's connections for good.
            self._hosts.everywhere(lambda host: host.UNLOAD)
            self._hosts.everywhere(lambda host: host.load_command())
        else:
            self.close()
            programs.build_for(config)
            self._boots[name] += 1
            logs = paths.BUILD / f"logs/test/{name}-{self._boots[name]}"
            self._hosts = Hosts.of(self._stack.enter_context(cluster.boot(config, logs)), config)
        self._name = name
        return self._hosts

    def close(self):
        self._name = None
        self._stack.close()
