// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The transport as a whole.

use super::samples::Samples;
use crate::host;
use anyhow::Result;
use rds_traffic::info;

pub fn collect(to: &mut Samples) -> Result<()> {
    for module in ["rust_ib", "rds_rdma"] {
        let help = "Whether this module is the InfiniBand transport of RDS.";
        let labels = vec![("module", module.into())];
        to.gauge(
            "transport_registered",
            help,
            &labels,
            host::transport() == Some(module),
        )?;
    }
    for (name, value) in host::settings() {
        if let Ok(value) = value.parse::<f64>() {
            let help = "A module parameter or a sysctl of the transport.";
            to.gauge("parameter", help, &vec![("name", name)], value)?;
        }
    }
    // Opening a socket could load the module.
    if host::is_loaded("rds") {
        for (name, value) in info::counters()? {
            let help = format!("The RDS counter {name}.");
            to.counter(&format!("rds_{name}"), &help, &Vec::new(), value)?;
        }
    }
    Ok(())
}
