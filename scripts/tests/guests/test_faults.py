# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""Each kind of fault, as scripted, under verified traffic."""

import pytest

from support import programs
from support.campaign import Campaign
from support.faults import FAULTS
from support.rigs import ADDR1, ADDR2, RIGS

# The simulator has the faults that only the state machines meet. These meet the kernel too.
IN_EVERY_RUN = {
    "pair": {"address-loss"},
    "cx3": {
        "address-move",
        "catastrophic-error",
        "failing-post-of-a-write",
        "manager-restart",
        "reloads",
    },
    "cx3-redundant": {"cable-pull", "silent-path", "switch-loss"},
    # These free much behind the traffic's back.
    "cx3-debug": {
        "adapter-removal",
        "failing-allocations",
        "failing-verb",
        "killed-processes",
        "lost-write",
        "simultaneous-connects",
    },
}
CM_TIMEOUT = 4.096e-6 * 2**20


def cases():
    for rig, names in IN_EVERY_RUN.items():
        scripted = [name for name, fault in FAULTS.items() if fault.is_scripted(RIGS[rig])]
        assert names <= set(scripted)
        # The others have run on the rig with fewer cables.
        for name in sorted(names) if rig == "cx3-redundant" else scripted:
            marks = [pytest.mark.debug] * (RIGS[rig].kernel == "debug")
            marks += [pytest.mark.thorough] * (name not in names)
            yield pytest.param(rig, name, marks=marks)


@pytest.mark.slow
@pytest.mark.on(fresh=False)
@pytest.mark.parametrize(("hosts", "name"), list(cases()), indirect=["hosts"])
def test_the_traffic_outlasts(hosts, name):
    campaign, fault = Campaign(hosts), FAULTS[name]
    # The first guest has the subnet manager or the debug kernel, and so more to lose.
    campaign.begin()
    for variant in fault.variants:
        campaign.inject(fault, hosts[0], variant)
    campaign.conclude()
    assert min(campaign.totals[it] for it in ("messages", "operations", "MADs")) > 0


@pytest.mark.thorough
@pytest.mark.on("icount")
def test_traffic_resumes_within_the_documented_time(hosts):
    """On a clock that counts instructions, after outages that end all over a CM timeout."""
    (host,) = hosts
    hosts.reload("local_delivery=0 path_retry=1 packet_lifetime=16")
    ack_timeout = 2 * 4.096e-6 * 2**16
    outages = [0.3, *range(2, 11), 20, 45]
    command = f"{programs.python('outages')} {ADDR1} {ADDR2} {' '.join(map(str, outages))}"
    seconds = list(map(float, host.run(command).split()))
    print(seconds)
    assert len(seconds) == len(outages)
    assert host.counters()["ib_qp_error"] >= len(outages) - 1
    assert max(seconds) <= ack_timeout + CM_TIMEOUT + 2
