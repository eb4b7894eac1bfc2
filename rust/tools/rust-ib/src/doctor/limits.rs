// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The transport's limits that have been met.

use super::check::{warning, Check};
use crate::host;
use anyhow::Result;
use rds_traffic::info;

/// The file that holds the limit behind a counter.
fn file_of(counter: &str, transport: &str) -> Option<String> {
    let parameter = match counter {
        "ib_connect_limit" => "max_connections",
        "ib_rdma_mr_8k_pool_depleted" => "rds_ib_mr_8k_pool_size",
        "ib_rdma_mr_1m_pool_depleted" => "rds_ib_mr_1m_pool_size",
        "ib_rx_alloc_limit" => return Some("/proc/sys/net/rds/ib/max_recv_allocation".into()),
        _ => return None,
    };
    Some(format!("/sys/module/{transport}/parameters/{parameter}"))
}

fn check(counter: &str, times: u64, transport: &str) -> Option<Check> {
    let finding =
        format!("a limit has been met since {transport} was loaded: {counter} is {times}");
    if counter == "ib_rdma_mr_adapter_full" {
        return Some(warning(finding, "register less memory at once"));
    }
    let file = file_of(counter, transport)?;
    if file.starts_with("/sys/module/rds_rdma") {
        return Some(warning(
            finding,
            format!("reload rds_rdma with more than {file} has"),
        ));
    }
    let limit: u32 = host::read(&file).parse().ok()?;
    let higher = limit.saturating_mul(2).clamp(16, i32::MAX as u32);
    let command = format!("echo {higher} > {file}");
    Some(warning(finding, "if the count still grows").with_command(command))
}

pub fn checks(transport: &str) -> Result<Vec<Check>> {
    let met = info::counters()?.into_iter().filter(|it| it.1 != 0);
    Ok(met
        .filter_map(|(name, times)| check(&name, times, transport))
        .collect())
}
