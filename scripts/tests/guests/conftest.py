# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Gives each test its guests, and fails it on any report from their kernels."""

import pytest

from rig.suite import THOROUGH
from support.lab import Lab
from support.raw_peer import RawPeer
from support.rigs import DEBUG_TWINS, OTHER_KERNELS, QUICK, RIGS, TWINS

PASSED = pytest.StashKey[bool]()


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("on")
    # Without rigs, the test gives `hosts` its parameters itself.
    if marker and marker.args:
        twins = [] if marker.kwargs.get("only") else [TWINS.get(rig, rig) for rig in marker.args]
        if marker.kwargs.get("debug", True):
            twins += [DEBUG_TWINS.get(rig, rig) for rig in marker.args]
        rigs = dict.fromkeys([*marker.args, *twins])
        is_on_both = marker.kwargs.get("both_fabrics")

        def marks(rig):
            if RIGS[rig].kernel == "debug":
                yield pytest.mark.debug
            if RIGS[rig].kernel in OTHER_KERNELS:
                yield pytest.mark.thorough
            if rig in DEBUG_TWINS.values() or (TWINS.get(rig) in rigs and not is_on_both):
                yield pytest.mark.thorough

        cases = [pytest.param(rig, marks=list(marks(rig))) for rig in rigs]
        metafunc.parametrize("hosts", cases, indirect=True)


# Before -m selects.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "hosts" in item.fixturenames and item.callspec.params["hosts"] not in QUICK:
            item.add_marker("slow")
    if not THOROUGH:
        left_out = [item for item in items if item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]

    def order(item):
        rig = (
            list(RIGS).index(item.callspec.params["hosts"]) if "hosts" in item.fixturenames else -1
        )
        last = item.get_closest_marker("last")
        return rig, (last.args or (1,))[0] if last else 0

    items.sort(key=order)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    for host in item.funcargs.get("hosts", ()):
        host.guest.check_kernel()
    item.stash[PASSED] = True
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # The summary is long in coming.
    if report.failed:
        terminal = item.config.pluginmanager.get_plugin("terminalreporter")
        terminal.write_line(f"\n{report.longreprtext}\n{report.capstdout}")
    return report


@pytest.fixture(scope="session")
def lab():
    lab = Lab()
    yield lab
    lab.close()


@pytest.fixture
def hosts(request, lab):
    """The rig's hosts, with freshly loaded transports unless the test does without."""
    hosts = lab.hosts(request.param)
    is_fresh = request.node.get_closest_marker("on").kwargs.get("fresh", True)
    if is_fresh and not hosts[0].runs_c and RIGS[request.param].umad:
        hosts.reload()
    for host in hosts:
        host.forget_log()
    yield hosts
    # A failed test may have left anything behind.
    if not request.node.stash.get(PASSED, False):
        hosts.post_mortem()
        lab.close()


@pytest.fixture
def raw(hosts):
    """A peer that sends what it is told to, in place of the second host's transport."""
    peer = RawPeer(hosts[1])
    yield peer
    peer.job.kill()
    peer.close()
    hosts[1].run(hosts[1].load_command())
