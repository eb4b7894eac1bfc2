// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `PortInfo` that a port is to have.

use super::speeds;
use crate::{
    parameters::{Parameter, Parameters},
    qos,
    settings::Settings,
    subnet::{PortId, Subnet},
};
use mad_port::attribute::{port_state, PortInfo};

/// Changes the link's MTU and VLs to the most that both ends can do.
fn agree_link(parameters: &Parameters, far: &PortInfo, info: &mut PortInfo) {
    let most = parameters.byte(Parameter::MaxOpVls);
    let vls = info.vl_capacity().min(far.vl_capacity()).min(most).max(1);
    // The change interrupts traffic, so only an option can ask for it on a link that is up.
    let is_asked = parameters.imposes(Parameter::MaxOpVls) && vls != info.operational_vls();
    if info.state() == port_state::INIT || is_asked {
        info.set_neighbor_mtu(info.mtu_capacity().min(far.mtu_capacity()).max(1));
        info.set_operational_vls(vls);
    }
}

/// `info` is what it has now.
pub fn port_info(
    subnet: &Subnet,
    parameters: &Parameters,
    settings: &Settings,
    id: PortId,
    mut info: PortInfo,
) -> PortInfo {
    let port = &subnet[id];
    parameters.give(subnet, id, &mut info);
    // Also to a port without a LID: a key that was misread and written back locks us out.
    if subnet.end_port(id) == id {
        info.m_key.set(settings.m_key);
    }
    if port.lid != 0 {
        info.lid.set(port.lid);
        info.set_lmc(port.lmc);
        info.manager_lid.set(subnet.local_lid());
    }
    if let Some(far) = port.peer.and_then(|it| subnet[it].info) {
        agree_link(parameters, &far, &mut info);
    } else if subnet.is_enhanced_port0(id) {
        info.set_neighbor_mtu(info.mtu_capacity().max(1));
        if !port.is_in_service || parameters.imposes(Parameter::MaxOpVls) {
            let most = parameters.byte(Parameter::MaxOpVls);
            info.set_operational_vls(info.operational_vls().min(most).max(1));
        }
    }
    let enabled = speeds::wanted(subnet, id, &info, &settings.links, !port.is_in_service);
    speeds::set_enabled(&mut info, enabled);
    if let Some(limit) = qos::smps::high_limit(subnet, &settings.qos, id, &info) {
        info.high_priority_limit = limit;
    }
    // A port that faced a host before would check other hosts' packets against that one's keys.
    let is_trunk = port.guid == 0 && port.peer.is_some() && subnet.host_behind(id).is_none();
    if is_trunk || port.cannot_enforce {
        info.set_enforcement(0);
    }
    info
}
