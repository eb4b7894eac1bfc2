// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The transport's limits that have been met.

use super::check::{warning, Check};
use anyhow::Result;
use rds_traffic::info;

pub fn checks() -> Result<Vec<Check>> {
    let limit_of = |counter: &str| match counter {
        "ib_connect_limit" => Some("the parameter max_connections"),
        "ib_rx_alloc_limit" => Some("net.rds.ib.max_recv_allocation"),
        "ib_rdma_mr_8k_pool_depleted" => Some("the parameter rds_ib_mr_8k_pool_size"),
        "ib_rdma_mr_1m_pool_depleted" => Some("the parameter rds_ib_mr_1m_pool_size"),
        "ib_rdma_mr_adapter_full" => Some("the host's memory, or register less at once"),
        _ => None,
    };
    let met = info::counters()?
        .into_iter()
        .filter(|&(_, times)| times != 0);
    let check = |(name, times): (String, u64)| {
        let fix = format!("raise {}", limit_of(&name)?);
        Some(warning(format!("a limit was met: {name} is {times}"), fix))
    };
    Ok(met.filter_map(check).collect())
}
