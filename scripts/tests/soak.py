# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Run the simulator, and then inject faults under verified traffic in guests for as long as asked.

Consoles go to build/logs/soak.
"""

import argparse
import random
import subprocess
import time
import traceback

from rig import availability, build, cluster, cx3, errors, fabrics, kernels, paths
from support import programs
from support.campaign import Campaign
from support.faults import FAULTS
from support.hosts import Hosts


def parse():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--runs", type=int, default=1_000_000, help="of the simulator")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 31))
    parser.add_argument("--fabric", choices=fabrics.NAMES, default="rxe")
    parser.add_argument("--kernel", choices=kernels.BY_NAME, help="debug, unless both ends run C")
    parser.add_argument("--transport", choices=("rust", "c", "mixed"), default="rust")
    options = parser.parse_args()
    options.kernel = options.kernel or ("stock" if options.transport == "c" else "debug")
    return options


def soak(campaign, draws, minutes):
    faults = [fault for fault in FAULTS.values() if fault.applies(campaign.hosts[0].config)]
    campaign.begin()
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        (fault,) = draws.choices(faults, [it.weight for it in faults])
        campaign.inject(fault, draws.choice(campaign.hosts), draws.choice(fault.variants))
    campaign.conclude()
    campaign.hosts.unload_and_check_for_leaks()
    for host in campaign.hosts:
        host.guest.check_kernel()


def main():
    options = parse()
    repeat = "make soak " + " ".join(f"{k.upper()}={v}" for k, v in vars(options).items())
    print(repeat, flush=True)
    build.tools()
    runs = [f"--seed={options.seed << 32}", f"--runs={options.runs}"]
    if status := subprocess.run([paths.BUILD / "bin/rds-sim", *runs], check=False).returncode:
        return status
    config = cluster.Config(
        kernel=options.kernel,
        stock_peer=True,
        fabric=options.fabric,
        transport=options.transport,
        nodes=2,
        model=cx3.Options(strict=options.seed, topology=availability.REDUNDANT),
    )
    logs = paths.BUILD / f"logs/soak/{options.fabric}-{options.seed}"
    programs.build_for(config)
    with cluster.boot(config, logs) as guests:
        hosts = Hosts.of(guests, config)
        draws = random.Random(options.seed)
        campaign = Campaign(hosts, draws)
        try:
            soak(campaign, draws, options.minutes)
        except (AssertionError, errors.RigError):
            print(f"\n{traceback.format_exc()}")
            hosts.post_mortem()
            campaign.report()
            print(f"FAILED. The same faults in the same order: {repeat}")
            return 1
    campaign.report()
    print("Nothing was lost.")
    return 0


if __name__ == "__main__":
    errors.exit_with(main)
