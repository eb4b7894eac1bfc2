# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
"""`make bench`: every benchmark beside its peer. `RUST_IB_BENCH="mlx4 scale"` picks some."""

import os
from collections.abc import Callable

from ..errors import RigError
from . import (
    availability,
    c_peer,
    chassis,
    iommu,
    mad,
    mlx4,
    profile,
    scale,
    soft_roce,
    subnet_manager,
    tracing,
    two_guests,
    verbs,
)

SECTIONS: dict[str, Callable[[], None]] = {
    "soft-roce": soft_roce.run,
    "mlx4": mlx4.run,
    "c-peer": c_peer.run,
    "iommu": iommu.run,
    "two-guests": two_guests.run,
    "availability": availability.run,
    "scale": scale.run,
    "profile": profile.run,
    "tracing": tracing.run,
    "verbs": verbs.run,
    "mad": mad.run,
    "chassis": chassis.run,
    "subnet-manager": subnet_manager.run,
}


def run() -> int:
    names = os.environ.get("RUST_IB_BENCH", "").split() or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        raise RigError(
            f"RUST_IB_BENCH: no {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}"
        )
    for name in names:
        SECTIONS[name]()
    return 0
