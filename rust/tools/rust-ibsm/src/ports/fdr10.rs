// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! FDR10, a speed of Mellanox's that the standard attributes do not show.

use crate::{
    attributes::MlnxExtPortInfo,
    settings::links::LinkOptions,
    smp_queue::{Answer, Failure, Purpose, Request, SmpQueue},
    subnet::{Fdr10, Port, PortId, Subnet},
};
use mad_port::attribute::{Attribute, NodeInfo};

// The values of `--fdr10`.
const UNUSED: u8 = 0;
const ENABLE: u8 = 1;

const BULL: u32 = 0x119f;

/// Other devices may take the attribute's number for something else.
fn has_attribute(node: &NodeInfo) -> bool {
    match node.device_id.get() {
        // Adapters from ConnectX-3 on, and BlueField.
        0x1003..=0x101b | 0xa2d2 => true,
        // Switches from SwitchX on.
        0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0 => true,
        // The same chips under Bull's name.
        0x1b02
        | 0x1b33
        | 0x1b40
        | 0x1b41
        | 0x1b50
        | 0x1b60
        | 0x1b61
        | 0x1b73
        | 0x1b83
        | 0x1b93
        | 0x1b94
        | 0x1ba0
        | 0x1bb4
        | 0x1bb5
        | 0x1bc4..=0x1bc6
        | 0x1bd0..=0x1bd5
        | 0x1bf0 => node.vendor_id() == BULL,
        _ => false,
    }
}

/// Asks each port once after its link has come up.
pub fn read(subnet: &Subnet, options: &LinkOptions, smp_queue: &mut SmpQueue) {
    if options.fdr10 == Some(UNUSED) {
        return;
    }
    for (id, port, _) in subnet.ports() {
        let is_due = port.fdr10 == Fdr10::Unread
            && port.peer.is_some()
            && has_attribute(&subnet[id.node].info);
        if let Some(route) = is_due.then(|| subnet.route_to(id)).flatten() {
            let (purpose, modifier) = (Purpose::Fdr10(id), id.number.into());
            smp_queue.push(Request::get::<MlnxExtPortInfo>(purpose, route, modifier));
        }
    }
}

/// Takes the answer to a Get or a Set. The link works without FDR10, so no failure holds it up.
pub fn take(port: &mut Port, answer: Answer) {
    port.fdr10 = match answer.map(|it| MlnxExtPortInfo::from_data(&it)) {
        Err(Failure::Silence) => Fdr10::Unread,
        Err(_) => Fdr10::Unsupported,
        Ok(info) => {
            let speeds = [info.speed_supported, info.speed_enabled, info.speed_active];
            let [is_supported, is_enabled, is_active] = speeds.map(|it| it.get() & 1 != 0);
            port.runs_at_fdr10 = is_active;
            match (is_supported, is_enabled) {
                (false, _) => Fdr10::Unsupported,
                (true, false) => Fdr10::Disabled,
                (true, true) => Fdr10::Enabled,
            }
        }
    };
}

/// Whether to enable it or to disable it, if either is needed.
pub fn change(port: &Port, options: &LinkOptions) -> Option<bool> {
    let asked = options.fdr10.or((!port.is_in_service).then_some(ENABLE))?;
    let opposite = match asked {
        ENABLE => Fdr10::Disabled,
        _ => Fdr10::Enabled,
    };
    (port.fdr10 == opposite).then_some(asked == ENABLE)
}

pub fn request(subnet: &Subnet, id: PortId, options: &LinkOptions) -> Option<Request> {
    let info = MlnxExtPortInfo {
        state_change_enable: 1.into(),
        speed_supported: 1.into(),
        speed_enabled: u32::from(change(&subnet[id], options)?).into(),
        speed_active: u32::from(subnet[id].runs_at_fdr10).into(),
    };
    let route = subnet.route_to(id)?;
    Some(Request::set(
        Purpose::Fdr10(id),
        route,
        id.number.into(),
        &info,
    ))
}
