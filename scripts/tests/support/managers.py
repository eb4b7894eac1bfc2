# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""A manager that runs on a simulated subnet, and the checks of others' tools."""

import json
import re
from contextlib import contextmanager, suppress
from functools import partial

from rig import ibsim, waiting

# Nothing here is emulated, so a manager gets less time than a guest.
PATIENCE = 60
# A busy machine must not look like a silent node.
RUST_IBSM = ("rust-ibsm", "--timeout=2000")
OPENSM = ("opensm", "--log_file=opensm.log", "--timeout=2000")
QUICK_POLLS = ("--polling-interval=300", "--polling-retries=2", "--sweep-interval=1")


eventually = partial(waiting.eventually, seconds=PATIENCE)


class Running:
    def __init__(self, simulator, host, process):
        self.folder, self.process = simulator.folder / host, process

    def status(self):
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "rust-ibsm.json").read_text())
        return {}

    def log(self):
        return (self.folder / "output").read_text()

    def until(self, **wanted):
        """Wait for a status with these values, or values that satisfy these functions."""

        def reached():
            assert self.process.poll() is None, self.log()
            status = self.status()
            tests = {k: v if callable(v) else v.__eq__ for k, v in wanted.items()}
            return status and all(test(status[name]) for name, test in tests.items()) and status

        return eventually(reached, wanted)

    def until_up(self, sweeps=1, **wanted):
        return self.until(state="master", sweep="Idle", heavy_sweeps=sweeps.__le__, **wanted)


@contextmanager
def running(simulator, *command, host="H0"):
    with simulator.start(*command, host=host) as process:
        manager = Running(simulator, host, process)
        try:
            yield manager
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                print(manager.log(), manager.status())


@contextmanager
def opensm_up(simulator, *options, host):
    # With -d2 it flushes each line of its log.
    log = simulator.folder / "opensm.log"
    with running(simulator, *OPENSM, *options, "-d2", host=host) as opensm:
        eventually(lambda: log.exists() and "SUBNET UP" in log.read_text(), "OpenSM is ready")
        yield opensm


def record(simulator, host, *query):
    """The fields of an answer from the SA, which on ibsim must be a single record."""
    text = simulator.run("saquery", "--timeout=5000", *query, host=host)
    return dict(re.findall(r"(\w+)\.{3,}(\S+)", text))


def assert_sound(verdict, hosts):
    assert "no credit loops found" in verdict and "-E-" not in verdict, verdict
    assert f"Scanned:{hosts * (hosts - 1)} CA to CA paths" in verdict, verdict


def verify(simulator, hosts):
    """Every link is active, every pair is connected, and there is no credit loop."""
    assert set(re.findall(r"(\w+)/ *LinkUp", simulator.run("iblinkinfo"))) == {"Active"}
    readout = simulator.read_back()
    readout.write(simulator.folder)
    assert_sound(ibsim.judge(simulator.folder), hosts)
    return readout


def port_info(simulator, route, port):
    text = simulator.run("smpquery", "-D", "portinfo", route, str(port))
    return dict(re.findall(r"^(\w+):\.+(.*)", text, re.M))


def master(simulator):
    """The LID of the manager that a host has been told of, if that answers as master."""
    answer = simulator.attempt("sminfo", host="H5").stdout
    return "MASTER" in answer and int(answer.split("sm lid ")[1].split()[0])


def await_master(simulator):
    """Return its LID once the first host knows where to send traps."""
    eventually(lambda: port_info(simulator, "0", 1)["LinkState"] == "Active", "it is configured")
    return eventually(lambda: master(simulator), "it rules")


def await_standby(simulator, lid):
    ask = ("sminfo", "--timeout=5000", str(lid))
    eventually(lambda: "STANDBY" in simulator.run(*ask, host="H5"), "it stands by")
