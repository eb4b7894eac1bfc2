# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Running Debian's qperf between two guests."""

from .guest import Guest

# qperf's server names the port of an RDS test before it listens on it, and a client that gets there
# first is refused.
SLOW_CONNECTS = "strace -f --seccomp-bpf -o /dev/null -e connect -e inject=connect:delay_enter=1s"


def run(client: Guest, server: Guest, test: str, seconds: int) -> str:
    """Return the output of one test."""
    serving = server.start("qperf")
    options = f"--wait_server 60 --timeout 60 --time {seconds}"
    output = client.run(f"{SLOW_CONNECTS} qperf $ADDR2 {options} {test}")
    serving.kill()
    return output
