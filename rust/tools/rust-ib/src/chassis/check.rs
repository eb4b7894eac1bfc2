// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib chassis check`: walks a live chassis by directed route.

use super::choice::{panel_port, Choice};
use crate::{endpoint, table};
use anyhow::{ensure, Context, Result};
use chassis::{
    survey::{self, Fabric, Fault, Guid, Sight},
    End, Link, Rate, System, Wire,
};
use cli::Finding;
use mad_port::{
    attribute::{Attribute, NodeInfo, PortInfo},
    Backend, Port, Querier, QueryError, Route,
};
use serde::Serialize;
use serde_json::json;
use std::{
    collections::HashMap,
    io::{self, Write},
    time::Duration,
};

/// Walk a live chassis, and name each missing, miswired or degraded link
///
/// It only reads, and needs root but no subnet manager. It uses rust_ib's MAD device, or else
/// libibumad. The exit status is 3 if it finds a fault.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib chassis check IS5100
  rust-ib chassis check MTS3610 --cfg leaf18=R --route 0,1,19 --entry L3/P7")]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// The directed route to a chip of the chassis [default: the local port's neighbour]
    #[arg(long, value_name = "0,PORT,...", value_parser = route)]
    route: Option<Route>,
    /// The panel port by which that route enters [default: the one that fits best]
    #[arg(long, value_name = "PANEL_PORT")]
    entry: Option<String>,
    /// The local adapter
    #[arg(short = 'C', long)]
    device: Option<String>,
    /// Its port [default: the first that is active, or has a link]
    #[arg(short = 'P', long)]
    port: Option<u8>,
    /// The subnet's M_Key
    #[arg(long, default_value = "0", value_parser = cli::number::<u64>)]
    m_key: u64,
    /// Time to wait for each answer
    #[arg(short = 'W', long, value_name = "SECONDS", default_value = "1")]
    #[arg(value_parser = endpoint::seconds)]
    timeout: Duration,
}

fn route(text: &str) -> Result<Route, &'static str> {
    let ports: Result<Vec<u8>, _> = text.split(',').map(|it| it.trim().parse()).collect();
    let route = ports
        .ok()
        .and_then(|it| Route::through(it.strip_prefix(&[0])?));
    route.ok_or("expected 0 and up to 63 ports, such as 0,1,19")
}

struct Live {
    querier: Querier,
    /// Of each switch: the way there, and its port 0.
    switches: HashMap<Guid, (Route, PortInfo)>,
    sights: HashMap<(Guid, u8), Option<Sight>>,
}

impl Live {
    /// `None` if the node does not tell.
    fn get<A: Attribute>(&mut self, route: &Route, modifier: u8) -> Result<Option<A>, QueryError> {
        match self.querier.get(route, modifier.into()) {
            Err(error @ QueryError::Port(_)) => Err(error),
            answer => Ok(answer.ok()),
        }
    }

    fn visit(&mut self, route: Route) -> Result<Option<NodeInfo>, QueryError> {
        let found = self.get::<NodeInfo>(&route, 0)?;
        let is_new =
            |it: &NodeInfo| it.is_switch() && !self.switches.contains_key(&it.node_guid.get());
        if let Some(node) = found.filter(is_new) {
            let management = self.get(&route, 0)?;
            self.switches
                .extend(management.map(|it| (node.node_guid.get(), (route, it))));
        }
        Ok(found)
    }

    fn look_afresh(&mut self, node: Guid, port: u8) -> Result<Option<Sight>, QueryError> {
        let Some(&(route, management)) = self.switches.get(&node) else {
            return Ok(None);
        };
        let Some(info) = self
            .get::<PortInfo>(&route, port)?
            .filter(PortInfo::has_link)
        else {
            return Ok(None);
        };
        let far = route
            .then(port)
            .map(|it| self.visit(it))
            .transpose()?
            .flatten();
        Ok(Some(Sight {
            rate: Rate {
                link_width: info.link_width(),
                speed: info.lane_speed(&management),
            },
            far: far.map(|it| (it.node_guid.get(), it.local_port)),
        }))
    }
}

impl Fabric for Live {
    type Error = QueryError;

    fn look(&mut self, node: Guid, port: u8) -> Result<Option<Sight>, QueryError> {
        if let Some(&sight) = self.sights.get(&(node, port)) {
            return Ok(sight);
        }
        let sight = self.look_afresh(node, port)?;
        self.sights.insert((node, port), sight);
        Ok(sight)
    }
}

#[derive(Serialize)]
struct Row {
    fault: &'static str,
    at: String,
    /// Those of that chip, which is how its board is found on the chassis.
    panel_ports: Option<String>,
    to: Option<String>,
    detail: Option<String>,
}

fn chip_name(system: &System, chip: usize) -> &str {
    system.chips()[chip].name.trim_start_matches("SYS/")
}

fn end_name(system: &System, end: End) -> String {
    format!("{} port {}", chip_name(system, end.chip), end.port)
}

fn panel_span(system: &System, chip: usize) -> Option<String> {
    let names: Vec<_> = system.chips()[chip].panel_ports().map(|it| it.1).collect();
    // So that P2 comes before P10.
    let order = |name: &&&str| (name.len(), name.to_string());
    let (first, last) = (
        names.iter().min_by_key(order)?,
        names.iter().max_by_key(order)?,
    );
    Some(if first == last {
        first.to_string()
    } else {
        format!("{first} to {last}")
    })
}

fn panel_name(system: &System, end: End) -> Option<String> {
    match system.chips()[end.chip].wire(end.port)? {
        Wire::Panel(name, _) => Some(name.clone()),
        _ => None,
    }
}

fn describe(system: &System, fault: &Fault) -> Row {
    let of_link = |fault,
                   Link {
                       ends: [near, far], ..
                   },
                   detail| Row {
        fault,
        at: end_name(system, near),
        panel_ports: panel_span(system, near.chip).or_else(|| panel_span(system, far.chip)),
        to: Some(end_name(system, far)),
        detail,
    };
    let slow = |found, wanted| Some(format!("runs at {found}, not {wanted}"));
    match *fault {
        Fault::AbsentChip(chip) => Row {
            fault: "missing",
            at: chip_name(system, chip).into(),
            panel_ports: panel_span(system, chip),
            to: None,
            detail: Some("the whole chip; if its board is pulled, say so with --cfg".into()),
        },
        Fault::Missing(link) => of_link("missing", link, None),
        Fault::Silent(link) => of_link(
            "missing",
            link,
            Some("it has a signal, but nothing answers".into()),
        ),
        Fault::Miswired(link, found) => {
            let found = found.map_or_else(
                |(guid, port)| format!("{guid:#018x} port {port}"),
                |it| end_name(system, it),
            );
            of_link("miswired", link, Some(format!("leads to {found}")))
        }
        Fault::Degraded(link, found) => of_link("degraded", link, slow(found, link.rate)),
        Fault::DegradedPanelPort { end, wanted, found } => Row {
            fault: "degraded",
            at: end_name(system, end),
            panel_ports: panel_name(system, end),
            to: None,
            detail: slow(found, wanted),
        },
    }
}

/// The panel ports that the route can have entered by.
fn entries(system: &System, told: Option<&str>, first: &NodeInfo) -> Result<Vec<End>> {
    let port = first.local_port;
    if let Some(name) = told {
        let end = panel_port(system, name)?;
        ensure!(
            end.port == port,
            "{name} is port {} of its chip, but the route enters by port {port}",
            end.port
        );
        return Ok(vec![end]);
    }
    let ends = (0..system.chips().len()).map(|chip| End { chip, port });
    Ok(ends
        .filter(|&it| {
            panel_name(system, it).is_some() && system.chips()[it.chip].port_count() == first.ports
        })
        .collect())
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let system = &arguments.choice.build()?;
    let mut querier = Querier::new(Port::open(
        Backend::Auto,
        arguments.device.as_deref(),
        arguments.port,
    )?)?;
    (querier.m_key, querier.timeout) = (arguments.m_key, arguments.timeout);
    let route = arguments
        .route
        .or(Route::through(&[querier.port().number()]))
        .unwrap_or(Route::LOCAL);
    let mut live = Live {
        querier,
        switches: HashMap::new(),
        sights: HashMap::new(),
    };

    let first = live
        .visit(route)?
        .with_context(|| format!("nothing answers at the route {route}"))?;
    ensure!(
        first.is_switch(),
        "the route {route} leads to an adapter, not to a switch"
    );
    let entries = entries(system, arguments.entry.as_deref(), &first)?;
    let survey = survey::survey(system, &mut live, first.node_guid.get(), &entries)?;
    let survey = survey.with_context(|| {
        let (name, port, ports) = (system.name(), first.local_port, first.ports);
        format!(
            "the route {route} enters port {port} of a {ports}-port switch, \
             and no panel port of {name} does"
        )
    })?;

    let faults: Vec<_> = survey
        .faults
        .iter()
        .map(|it| describe(system, it))
        .collect();
    let entry = panel_name(system, survey.entry).unwrap_or_default();
    let (found, chips, links) = (
        survey.guids.iter().flatten().count(),
        system.chips().len(),
        system.links().count(),
    );
    if json {
        let guids = system.chips().iter().zip(&survey.guids);
        let guids = guids.map(|(chip, guid)| {
            (
                chip.name.clone(),
                json!(guid.map(|it| format!("{it:#018x}"))),
            )
        });
        table::print_json(&json!({
            "type": system.name(),
            "entry": entry,
            "guids": serde_json::Map::from_iter(guids),
            "links": links,
            "good_links": survey.good_links,
            "faults": faults,
        }))?;
    } else {
        let (name, good) = (system.name(), survey.good_links);
        writeln!(
            io::stdout(),
            "{name}, entered at {entry}: {found} of {chips} chips, \
             and {good} of {links} links good"
        )?;
        table::print(&faults, false)?;
    }
    ensure!(
        faults.is_empty(),
        Finding("the chassis differs from its definition".into())
    );
    Ok(())
}
