// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `--grade`: the routes that a cold start would give the subnet in a topology file.

use crate::{
    files::{self, quoted},
    lids::{self, LAST_UNICAST},
    logging,
    routing::Router,
    settings::Settings,
    subnet::{Guid, NodeId, PortId, Subnet},
};
use anyhow::{bail, ensure, Context, Result};
use cli::Finding;
use mad_port::{
    attribute::{NodeInfo, PortInfo, SwitchInfo},
    Route,
};
use net_file::{Kind, NodeRecord, Routers, Topology, DEFAULT_RATE};
use serde_json::{json, Value};
use std::{
    io::{self, Write},
    path::Path,
};
use zerocopy::FromZeros;

/// What `--without` takes away.
#[derive(Default)]
struct Absent {
    switches: Vec<usize>,
    ports: Vec<net_file::PortId>,
}

fn find_switch(topology: &Topology, name: &str) -> Result<Option<usize>> {
    let guid = files::guid(name).ok();
    let is_named = |it: &NodeRecord| {
        it.kind == Kind::Switch
            && (it.name == name || it.description == name || Some(it.guid) == guid)
    };
    let nodes = &topology.nodes;
    match Vec::from_iter((0..nodes.len()).filter(|&it| is_named(&nodes[it])))[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        ref all @ [first, ..] => bail!(
            "{} switches are called {}; give a GUID, such as {:#018x}",
            all.len(),
            quoted(name),
            nodes[first].guid
        ),
    }
}

impl Absent {
    /// The name of a switch may itself have a colon.
    fn add(&mut self, topology: &Topology, text: &str) -> Result<()> {
        if let Some(switch) = find_switch(topology, text)? {
            self.switches.push(switch);
            return Ok(());
        }
        let split = text
            .rsplit_once(':')
            .and_then(|it| Some((it.0, it.1.parse::<u64>().ok()?)));
        let (name, number) = split.unwrap_or((text, 0));
        let node = find_switch(topology, name)?;
        let node =
            node.with_context(|| format!("no switch has the name or GUID {}", quoted(name)))?;
        let mut ends = topology.links.iter().flat_map(|it| [it.0, it.1]);
        let port = ends.find(|it| it.node == node && u64::from(it.number) == number);
        (self.ports)
            .push(port.with_context(|| format!("{} has no link at port {number}", quoted(name)))?);
        Ok(())
    }

    fn has(&self, port: net_file::PortId) -> bool {
        self.switches.contains(&port.node) || self.ports.contains(&port)
    }
}

/// Each node has the same index as in the file. Returns the ports of hosts that lose their link too.
fn build(topology: &Topology, absent: &Absent) -> (Subnet, usize) {
    let mut subnet = Subnet::default();
    let open = |subnet: &mut Subnet, port: PortId| {
        subnet[port].info = Some(PortInfo::new_zeroed());
        if subnet.end_port(port) == port {
            // It only has to mark an end port.
            subnet[port].guid = (Guid::from(port.node) << 8) + Guid::from(port.number) + 1;
        }
    };
    for (at, record) in topology.nodes.iter().enumerate() {
        let mut info = NodeInfo::new_zeroed();
        (info.node_type, info.ports) = (record.kind as u8, record.ports);
        info.node_guid.set(record.guid);
        let node = subnet.add(info, Route::LOCAL);
        let text = subnet[node].description.text.iter_mut();
        text.zip(record.description.bytes())
            .for_each(|(to, from)| *to = from);
        if record.kind == Kind::Switch && !absent.switches.contains(&at) {
            subnet[node].switch = Some(SwitchInfo::new_zeroed());
            open(&mut subnet, PortId { node, number: 0 });
        }
    }
    let mut cut_off = 0;
    for &(near, far) in &topology.links {
        for ends in [[near, far], [far, near]] {
            let [own, peer] = ends.map(|it| PortId {
                node: it.node as NodeId,
                number: it.number,
            });
            if absent.has(near) || absent.has(far) {
                cut_off += usize::from(subnet.end_port(own) == own);
            } else {
                open(&mut subnet, own);
                subnet[own].peer = Some(peer);
            }
        }
    }
    (subnet, cut_off)
}

/// Returns the report, and what is wrong with the routes.
fn grade(
    topology: &Topology,
    without: &[String],
    mut router: Router,
) -> Result<(Value, Vec<String>)> {
    let mut absent = Absent::default();
    (without.iter()).try_for_each(|it| absent.add(topology, it))?;
    let (mut subnet, cut_off) = build(topology, &absent);
    let left_over = lids::assign(&mut subnet, &mut Default::default(), 0, false);
    ensure!(
        left_over.is_empty(),
        "a subnet has only {LAST_UNICAST} LIDs"
    );
    let rate_at = |it: PortId| {
        let (node, number) = (it.node as usize, it.number);
        let rate = topology.rates.get(&net_file::PortId { node, number });
        rate.copied().unwrap_or(DEFAULT_RATE)
    };
    let mut problems = router.route_described(&subnet, rate_at).problems;
    if let Some(pairs @ 1..) = router.grade.as_ref().map(|it| it.unreachable_pairs) {
        problems.push(format!("{pairs} pairs of hosts have no route"));
    }
    if cut_off != 0 {
        problems.push(format!("{cut_off} of the adapter ports would have no link"));
    }
    let report = json!({
        "switches": subnet.switches().count(),
        "adapter_ports": subnet.end_ports().filter(|it| it.0.number != 0).count(),
        "adapter_ports_cut_off": cut_off,
        "links": subnet.ports().filter(|it| it.1.peer.is_some()).count() / 2,
        "root": router.root.map(|it| format!("{it:#018x}")),
        "routes": router.grade,
        "problems": problems,
    });
    Ok((report, problems))
}

pub fn run(file: &Path, settings: &Settings) -> Result<()> {
    // A look at a file leaves no trace in the site's log.
    let mut settings = settings.clone();
    settings.log_file = None;
    logging::start(&settings)?;
    settings.notes.iter().for_each(|it| log::info!("{it}"));
    let roots = settings.root_guid_file.as_deref().map(files::read_roots);
    let router = Router::new(
        settings.routing_engine,
        roots.transpose()?.unwrap_or_default(),
    );
    let topology = net_file::parse(&files::read_text(file)?, Routers::AsAdapters)
        .with_context(|| files::name_of(file))?;
    let (report, problems) = grade(&topology, &settings.grade.without, router)?;
    writeln!(io::stdout(), "{report:#}")?;
    (problems.into_iter().next()).map_or(Ok(()), |it| bail!(Finding(it)))
}
