// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The module's parameters.

use os::{parameter, parameter::OutOfRange};

parameter!(
    EXP,
    "exp",
    1,
    0..=1,
    "Provide the mlx4 extension verbs, 0 or 1"
);
parameter!(MAD, "mad", 1, 0..=1, "Create the MAD device, 0 or 1");
#[cfg(CONFIG_RUST_IB_RDS)]
parameter!(RDS, "rds", 1, 0..=1, "Register the RDS transport, 0 or 1");
#[cfg(not(CONFIG_RUST_IB_RDS))]
parameter!(RDS, "rds", 0, 0..=0, "This build has no RDS transport");
/// The parameters, checked.
pub(crate) struct Parameters {
    pub(crate) exp: bool,
    /// `None` leaves the transport out.
    #[cfg(CONFIG_RUST_IB_RDS)]
    pub(crate) rds: Option<crate::rds::Limits>,
    /// Whether to create the MAD device.
    pub(crate) mad: bool,
}

impl Parameters {
    pub(crate) fn read() -> Result<Self, OutOfRange<'static>> {
        #[cfg(CONFIG_RUST_IB_RDS)]
        let limits = crate::rds::parameters::read()?;
        #[cfg(not(CONFIG_RUST_IB_RDS))]
        RDS.get()?;
        Ok(Self {
            exp: EXP.get()? != 0,
            #[cfg(CONFIG_RUST_IB_RDS)]
            rds: (RDS.get()? != 0).then_some(limits),
            mad: MAD.get()? != 0,
        })
    }
}
