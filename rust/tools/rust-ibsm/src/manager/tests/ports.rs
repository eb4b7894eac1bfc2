// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Looking at the model's ports, and changing what they say.

use super::*;

pub fn info(bench: &Bench, port: fabric::PortId) -> PortInfo {
    transmute!(bench.fabric[port].info)
}

pub fn change(bench: &mut Bench, port: fabric::PortId, how: impl Fn(&mut PortInfo)) {
    let mut info = info(bench, port);
    how(&mut info);
    bench.fabric[port].info = transmute!(info);
}

pub fn linked_ports(bench: &Bench) -> Vec<fabric::PortId> {
    let ports = bench.fabric.nodes.iter().flat_map(|it| &it.ports);
    ports.filter_map(|it| it.peer).collect()
}

/// Runs a heavy sweep with `edit` applied to each answer that is an `A`.
pub fn sweep_editing<A: Attribute>(bench: &mut Bench, edit: impl Fn(&mut A)) -> Result<(), String> {
    bench.sweep(|mut answer| {
        if answer.header.attribute == A::ID {
            let mut value = answer.value();
            edit(&mut value);
            answer.data = value.to_data();
        }
        vec![answer.as_bytes().into()]
    })
}
