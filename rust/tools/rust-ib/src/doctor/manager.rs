// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Whether an InfiniBand port has a subnet manager. A port stays active after its manager has died.

use super::{
    check::{fault, ok, skipped, Check},
    interface::FULL_MEMBER,
    path_query::{self, Answer},
};
use crate::host::Port;
use mad_port::{
    attribute::{PortInfo, SmInfo},
    Backend, Querier, QueryError, Route,
};
use std::{io, time::Duration};

/// In `SMInfo`.
const MASTER: u8 = 3;

/// `None` if there is no telling.
fn is_master_at(lid: u16, querier: &mut Querier) -> Option<bool> {
    match querier.get_by_lid::<SmInfo>(lid, 0) {
        Ok(info) => Some(info.state() == MASTER),
        Err(QueryError::Refused(_)) => Some(false),
        Err(QueryError::NoAnswer) => {
            // The silence proves nothing if even this port ignores SMPs without an M_Key.
            let own = querier.get::<PortInfo>(&Route::LOCAL, querier.port().number().into());
            own.ok().map(|_| false)
        }
        Err(QueryError::Port(_)) => None,
    }
}

/// Weighs the answer to a path query in partition `pkey`, and that to `SMInfo`.
fn is_alive(
    path: io::Result<Answer>,
    pkey: u16,
    is_master: impl FnOnce() -> Option<bool>,
) -> Result<bool, String> {
    let by_path = match path {
        Ok(Answer::None) => return Ok(false),
        // It may have come from ibacm's cache.
        Ok(Answer::Path) => Ok(true),
        Ok(Answer::Refused) if pkey & FULL_MEMBER != 0 => Ok(false),
        // A limited member has no path to itself.
        Ok(Answer::Refused) => Err("the port is a full member of no partition".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("rdma_ucm is not loaded".into())
        }
        Err(error) => Err(format!("a path query fails: {error}")),
    };
    is_master().map_or(by_path, Ok)
}

/// Asks the manager of an active port. `pkeys` is the port's table.
pub fn ask(port: &Port, pkeys: &[u16], querier: Option<&mut Querier>, timeout: Duration) -> Check {
    let lid = port.manager_lid.unwrap_or(0);
    // A full member's, if there is one.
    let pkey = pkeys.iter().copied().max().unwrap_or(0);
    let path = path_query::ask(port.gid(), pkey, timeout);
    match is_alive(path, pkey, || is_master_at(lid, querier?)) {
        Ok(true) => ok(format!("{port}: the subnet manager at LID {lid} answers")),
        Ok(false) => missing(
            port,
            format!(
                "{port} is active, but no subnet manager answers at LID {lid}, \
                 so new connections get no path"
            ),
        ),
        Err(reason) => skipped(format!(
            "{port}: asking the subnet manager needs root and SMPs, since {reason}"
        )),
    }
}

/// The fault of a port without a manager, with the way to give that very port one.
pub fn missing(port: &Port, finding: String) -> Check {
    let ports = Backend::Auto.ports();
    let local = (ports.iter()).find(|it| it.device == port.device && it.number == port.port);
    let first = match local {
        Some(local) if local.has_manager() => {
            let fix = "a manager runs on this port: see in its log why it does not rule the subnet";
            return fault(finding, fix);
        }
        Some(local) if local.is_virtual_function() => {
            let fix = "start a manager on a physical port of its subnet";
            return fault(finding, fix);
        }
        Some(_) => "",
        None => "modprobe ib_umad; ",
    };
    // The settings may choose another port, whose manager has the default status file.
    let guid = format!("{:#018x}", port.gid() as u64);
    fault(finding, "start the manager of its subnet, or run one here").with_command(format!(
        "{first}rust-ibsm --guid {guid} --ignore-setting device,port,ports \
         --status-file /run/rust-ibsm.{guid}.json"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sm_info_settles_what_a_path_query_leaves_open() {
        let alive = |path, pkey, is_master| is_alive(Ok(path), pkey, || is_master).ok();
        assert_eq!(alive(Answer::Path, 0xffff, None), Some(true));
        assert_eq!(alive(Answer::Path, 0xffff, Some(false)), Some(false));
        assert_eq!(alive(Answer::Refused, 0xffff, None), Some(false));
        assert_eq!(alive(Answer::Refused, 0x7fff, None), None);
        assert_eq!(alive(Answer::Refused, 0x7fff, Some(true)), Some(true));
        assert_eq!(alive(Answer::None, 0xffff, Some(true)), Some(false));
    }
}
