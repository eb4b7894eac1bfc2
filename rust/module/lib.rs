// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! InfiniBand services in Rust: the mlx4 extension verbs, a MAD device and an RDS transport.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod exp;
mod mad;
mod parameters;
#[cfg(CONFIG_RUST_IB_RDS)]
mod rds;

#[cfg(RUST_IB_KUNIT)]
#[expect(clippy::indexing_slicing, reason = "no outside input reaches a suite")]
#[path = "../../kunit/suites/mod.rs"]
mod suites;

use kernel::prelude::*;

module! {
    type: RustIb,
    name: "rust_ib",
    description: "RDS transport, MAD device and mlx4 extension verbs",
    license: "Dual BSD/GPL",
}

/// The services stop in the order of the fields.
struct RustIb {
    #[cfg(CONFIG_RUST_IB_RDS)]
    _rds: Option<rds::Service>,
    _exp: Option<exp::Service>,
    _mad: Option<mad::Service>,
}

impl kernel::Module for RustIb {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let mut exp = parameters::exp().then(exp::Service::start).transpose()?;
        let mad = parameters::mad().then(mad::Prepared::new).transpose()?;
        #[cfg(CONFIG_RUST_IB_RDS)]
        let mut rds = {
            let provider = exp.as_ref().map(exp::Service::provider);
            let start = || rds::Service::start(provider);
            parameters::rds().then(start).transpose()?
        };

        // Programs can now get hold of the module, and a failure would have to wait for them.
        if let Some(exp) = &mut exp {
            exp.publish()?;
        }
        #[cfg(CONFIG_RUST_IB_RDS)]
        if let Some(rds) = &mut rds {
            rds.publish()?;
        }
        Ok(Self {
            #[cfg(CONFIG_RUST_IB_RDS)]
            _rds: rds,
            _exp: exp,
            _mad: mad.and_then(mad::Prepared::publish),
        })
    }
}
