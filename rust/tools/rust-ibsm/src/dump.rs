// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The subnet and its tables in OpenSM's formats, which `ibdmchk` reads.

use crate::{
    manager::Manager,
    subnet::{Lid, NodeId, PortId, Subnet},
};
use mad_port::{attribute::capability, Route};
use std::io::{Result, Write};

type Writer = fn(&mut dyn Write, &Manager) -> Result<()>;

pub const FILES: [(&str, Writer); 3] = [
    ("opensm-subnet.lst", links),
    ("opensm.fdbs", unicast),
    ("opensm.mcfdbs", multicast),
];

fn end(subnet: &Subnet, port: PortId) -> String {
    let (node, addressed) = (&subnet[port.node], &subnet[subnet.end_port(port)]);
    let info = &node.info;
    let kind = if info.is_switch() { "SW" } else { "CA" };
    let role = if addressed.info.is_some_and(|it| it.has(capability::IS_SM)) {
        "-SM"
    } else {
        ""
    };
    format!(
        "{{ {kind}{role} Ports:{:02X} SystemGUID:{:016x} NodeGUID:{:016x} PortGUID:{:016x} \
         VenID:{:06X} DevID:{:04X} Rev:{:08X} {{{}}} LID:{:04X} PN:{:02X} }}",
        info.ports,
        info.system_guid.get(),
        node.guid(),
        addressed.guid,
        info.vendor_id(),
        info.device_id.get(),
        info.revision.get(),
        node.description.to_string().replace(['{', '}'], "_"),
        addressed.lid,
        port.number,
    )
}

fn links(out: &mut dyn Write, manager: &Manager) -> Result<()> {
    let subnet = &manager.subnet;
    for (near, port, info) in subnet.ports() {
        let Some(far) = port.peer else { continue };
        let state = ["???", "DWN", "INI", "ARM", "ACT"]
            .get(usize::from(info.state()))
            .unwrap_or(&"???");
        let speed = f64::from(subnet.rate(near).unwrap_or(0))
            / 1000.0
            / f64::from(info.link_width().max(1));
        writeln!(
            out,
            "{} {} PHY={}x LOG={state} SPD={speed}",
            end(subnet, near),
            end(subnet, far),
            info.link_width()
        )?;
    }
    Ok(())
}

fn hops(manager: &Manager, mut switch: NodeId, lid: Lid) -> Option<usize> {
    let subnet = &manager.subnet;
    for hops in 0..=Route::MAX_HOPS {
        let exit = match subnet[switch].switch {
            Some(_) => manager.tables.exit(subnet[switch].guid(), lid)?,
            None => 0,
        };
        if exit == 0 {
            return Some(hops);
        }
        switch = subnet[switch].ports.get(usize::from(exit))?.peer?.node;
    }
    None
}

fn unicast(out: &mut dyn Write, manager: &Manager) -> Result<()> {
    for (id, node) in manager.subnet.switches() {
        writeln!(
            out,
            "dump_ucast_routes: Switch {:#018x}\nLID    : Port : Hops : Optimal",
            node.guid()
        )?;
        let table = (0..).zip(manager.tables.unicast(node.guid()));
        for (lid, port) in table.take(manager.subnet.by_lid.len()).skip(1) {
            match hops(manager, id, lid) {
                Some(hops) => writeln!(out, "0x{lid:04X} : {port:03}  : {hops:02}   : yes")?,
                None => writeln!(out, "0x{lid:04X} : UNREACHABLE")?,
            }
        }
    }
    Ok(())
}

fn multicast(out: &mut dyn Write, manager: &Manager) -> Result<()> {
    let masks = manager.multicast_masks();
    for (id, node) in manager.subnet.switches() {
        let groups = masks.of(id);
        if !groups.is_empty() {
            writeln!(out, "\nSwitch {:#018x}\nLID    : Out Port(s)", node.guid())?;
        }
        for (lid, ports) in groups {
            write!(out, "0x{lid:04X} :")?;
            ports
                .iter()
                .try_for_each(|port| write!(out, " 0x{port:03X} "))?;
            writeln!(out)?;
        }
    }
    Ok(())
}
