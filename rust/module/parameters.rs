// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The parameters that choose the module's services.

use os::parameter;

parameter!(
    EXP,
    "exp",
    1,
    0..=1,
    ReadOnly,
    "Provide the mlx4 extension verbs, 0 or 1"
);
parameter!(
    MAD,
    "mad",
    1,
    0..=1,
    ReadOnly,
    "Create the MAD device, 0 or 1"
);
#[cfg(CONFIG_RUST_IB_RDS)]
parameter!(
    RDS,
    "rds",
    1,
    0..=1,
    ReadOnly,
    "Register the RDS transport, 0 or 1"
);
#[cfg(not(CONFIG_RUST_IB_RDS))]
parameter!(
    RDS,
    "rds",
    0,
    0..=0,
    ReadOnly,
    "This build has no RDS transport"
);

pub(crate) fn exp() -> bool {
    EXP.get() != 0
}

pub(crate) fn mad() -> bool {
    MAD.get() != 0
}

#[cfg(CONFIG_RUST_IB_RDS)]
pub(crate) fn rds() -> bool {
    RDS.get() != 0
}
