# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""The traffic that faults must not harm: messages, RDMA, atomics and MADs, all verified."""

from collections import Counter

from rig.dialogue import Dialogue

from . import programs
from .traffic import free_ports


def operations(near, far):
    """The option for all that `near` can do to the memory of `far`."""
    lacks_atomics = near.runs_c or far.runs_c or far.is_bounced
    return f"--operations {'rdma' if lacks_atomics else 'rdma-and-atomics'}"


class Load:
    """`rds-check load` on both hosts. An end that finds a promise broken stops answering."""

    def __init__(self, hosts):
        port = free_ports(3)
        # It would take all of a slow guest's time, and draw each fault's commands out.
        program = "exec nice -n 19 rds-check load"
        self.ends = [
            Dialogue(
                near,
                f"{program} {near.address}:{port} {far.address}:{port} {operations(near, far)}",
            )
            for near, far in (hosts, hosts[::-1])
        ]
        for end in self.ends:
            assert end.hear() == "ready"
        self.tell("go")

    def tell(self, command, ends=None):
        """Return the sums of what the ends have verified."""
        ends = ends or self.ends
        for end in ends:
            end.say(command)
        # One end's failure leaves the other waiting, and it is the first that has the reason.
        while not all(end.has_spoken(0.05) for end in ends):
            for end in ends:
                end.check_patience()
        totals = Counter()
        for end in ends:
            pairs = (field.split("=") for field in end.hear().split())
            totals.update({name: int(value) for name, value in pairs})
        return totals

    def finish(self):
        """Wait until all that was sent has arrived."""
        totals = self.tell("end")
        assert [end.close() for end in self.ends] == [0, 0]
        return totals

    def kill(self):
        totals = self.tell("totals")
        for end in self.ends:
            end.job.kill()
            end.close()
        return totals


class SideLoad(Dialogue):
    """A program that works until its input ends, and then prints how much it has done."""

    def __init__(self, host, unit, program, arguments=""):
        super().__init__(host, f"{programs.c_program(program)} {arguments}")
        self._unit = unit

    def finish(self, abruptly):
        """Unless that is abrupt, a line of input has it show that its work still succeeds."""
        if not abruptly:
            self.say("conclude")
        assert self.close() == 0, self.job.stderr
        return Counter({self._unit: int(self.job.stdout)})


def side_loads(host, other):
    """MADs, each of which must complete exactly once, and an administrator who keeps looking."""
    # On RoCE the MAD core matches no reply that comes over IPv4.
    target = "" if host.on_mlx4 else f"fe80::5054:ff:fe00:{other.node.removeprefix('node')}"
    loads = [SideLoad(host, "inspections", "info_load")]
    # The debug kernel answers them more slowly than they time out, and would do nothing else.
    if host.on_mlx4 or not other.is_debug:
        loads.append(SideLoad(host, "MADs", "mad_load", target))
    return loads
