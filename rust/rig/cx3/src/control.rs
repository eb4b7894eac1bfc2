// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The language of the control socket: one line in, and one line of `ok ...` or `error ...` out.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use clap::{value_parser, Args, Parser, ValueEnum};

use crate::fabric::burst::{Burst, Message, Trap};
use crate::fabric::cable::Cable;
use crate::fabric::faults::{Hold, Loss};
use crate::fabric::node::NodeCounters;
use crate::fabric::traffic::Traffic;
use crate::fabric::{NodeId, PortId};
use crate::hca::Hca;
use crate::model::Model;

pub const OK: &str = "ok";
pub const ERROR: &str = "error";

const NO_HOLD: &str = "the port has no hold";

/// An hour, which keeps all arithmetic on times far from overflow.
const MAX_MICROSECONDS: u64 = 3_600_000_000;

#[derive(Args)]
pub struct PortName {
    /// The node's name in the topology file
    node: String,
    port: u8,
}

#[derive(Args)]
pub struct Repeat {
    /// How many to send
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// The least time between two, in microseconds
    #[arg(long, default_value_t = 500)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_MICROSECONDS))]
    gap: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LinkState {
    Down,
    Up,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Flow {
    Hold,
    Pass,
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    disable_help_flag = true,
    disable_help_subcommand = true
)]
pub enum Command {
    /// Pull or insert the cable of a port
    Link {
        #[command(flatten)]
        port: PortName,
        state: LinkState,
    },
    /// Replace the cable of a port with a faulty one, or without options with a sound one
    Cable {
        #[command(flatten)]
        port: PortName,
        #[command(flatten)]
        cable: Cable,
    },
    /// Lose a share of the packets that leave a port; 0 ends the loss
    Drop {
        #[command(flatten)]
        port: PortName,
        #[arg(value_parser = value_parser!(u8).range(..=100))]
        percent: u8,
        /// Which packets are at risk
        #[arg(long, value_enum, default_value_t)]
        only: Traffic,
        /// End the loss after this many packets
        #[arg(long)]
        count: Option<u64>,
    },
    /// Hold up the packets that leave a port; 0 ends the delay
    Delay {
        #[command(flatten)]
        port: PortName,
        #[arg(value_parser = value_parser!(u64).range(..=MAX_MICROSECONDS))]
        microseconds: u64,
    },
    /// Keep back the next packet of a kind that leaves a port, while others pass it
    Hold {
        #[command(flatten)]
        port: PortName,
        kind: Traffic,
        /// Keep back every packet of that kind
        #[arg(long)]
        all: bool,
    },
    /// Tell how many packets a port's hold has taken
    Held {
        #[command(flatten)]
        port: PortName,
    },
    /// End a port's hold, and send its packets on in their order
    Release {
        #[command(flatten)]
        port: PortName,
        /// Lose them instead
        #[arg(long)]
        discard: bool,
    },
    /// Send the subnet manager traps about a port
    Trap {
        #[command(flatten)]
        port: PortName,
        number: Trap,
        #[command(flatten)]
        repeat: Repeat,
    },
    /// Send the subnet administrator path queries from a passive node's port
    Query {
        #[command(flatten)]
        port: PortName,
        #[command(flatten)]
        repeat: Repeat,
    },
    /// Stop an adapter with a catastrophic error
    Catastrophe { node: String },
    /// Deliver an adapter's pending interrupts, and choose what becomes of later ones
    Interrupts { node: String, flow: Flow },
    /// Read a node's counters
    Counters {
        node: String,
        /// Set them to zero afterwards
        #[arg(long)]
        clear: bool,
    },
}

/// Joins the first paragraph of clap's message, which is the part that says what is wrong.
fn summary(error: &clap::Error) -> anyhow::Error {
    let text = error.to_string();
    let lines: Vec<_> = text
        .trim_start_matches("error: ")
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect();
    anyhow!(lines.join(" "))
}

impl Model {
    /// Carries out one line, and returns the answer without a line end.
    pub fn control(&mut self, line: &str) -> String {
        match self.parse_and_run(line) {
            Ok(values) => values
                .iter()
                .fold(OK.to_owned(), |mut answer, (name, value)| {
                    _ = write!(answer, " {name}={value}");
                    answer
                }),
            Err(error) => format!("{ERROR} {error:#}"),
        }
    }

    fn parse_and_run(&mut self, line: &str) -> Result<Vec<(&'static str, u64)>> {
        let words = shlex::split(line).context("a quote is not closed")?;
        ensure!(!words.is_empty(), "the line is empty");
        match Command::try_parse_from(words).map_err(|error| summary(&error))? {
            Command::Link { port, state } => self
                .fabric
                .set_plugged(self.linked_port(&port)?, state == LinkState::Up),
            Command::Cable { port, cable } => {
                self.fabric.replace_cable(self.linked_port(&port)?, cable);
            }
            Command::Drop {
                port,
                percent,
                only,
                count,
            } => {
                let port = self.linked_port(&port)?;
                self.fabric[port].faults.loss = Loss {
                    traffic: only,
                    percent,
                    limit: count,
                };
            }
            Command::Delay { port, microseconds } => {
                let port = self.linked_port(&port)?;
                self.fabric[port].faults.delay = Duration::from_micros(microseconds);
            }
            Command::Hold { port, kind, all } => {
                let port = self.linked_port(&port)?;
                let hold = &mut self.fabric[port].faults.hold;
                ensure!(hold.is_none(), "the port has a hold already");
                *hold = Some(Hold::new(kind, all));
            }
            Command::Held { port } => {
                let hold = self.fabric[self.linked_port(&port)?].faults.hold.as_ref();
                return Ok(vec![("held", hold.context(NO_HOLD)?.count() as u64)]);
            }
            Command::Release { port, discard } => {
                let port = self.linked_port(&port)?;
                let hold = self.fabric[port].faults.hold.take().context(NO_HOLD)?;
                let held = hold.count() as u64;
                if discard {
                    self.fabric.nodes[port.node].counters.packets_dropped += held;
                } else {
                    self.fabric.release(port, hold);
                }
                return Ok(vec![("held", held)]);
            }
            Command::Trap {
                port,
                number,
                repeat,
            } => self.start_burst(&port, Message::Trap(number), &repeat)?,
            Command::Query { port, repeat } => {
                ensure!(
                    self.adapter(self.node(&port.node)?).is_none(),
                    "\"{}\" is not a passive node",
                    port.node
                );
                self.start_burst(&port, Message::PathQuery, &repeat)?;
            }
            Command::Catastrophe { node } => self
                .named_adapter(&node)?
                .halt("asked for on the control socket"),
            Command::Interrupts { node, flow } => {
                let msix = self.named_adapter(&node)?.msix();
                msix.signal_pending();
                msix.held = flow == Flow::Hold;
            }
            Command::Counters { node, clear } => return Ok(self.counters(self.node(&node)?, clear)),
        }
        Ok(Vec::new())
    }

    fn node(&self, name: &str) -> Result<NodeId> {
        self.fabric
            .find(name)
            .with_context(|| format!("there is no node \"{name}\""))
    }

    fn adapter(&mut self, node: NodeId) -> Option<&mut Hca> {
        self.adapters
            .iter_mut()
            .find(|adapter| adapter.node() == node)
    }

    fn named_adapter(&mut self, name: &str) -> Result<&mut Hca> {
        self.adapter(self.node(name)?)
            .with_context(|| format!("\"{name}\" has no adapter"))
    }

    fn linked_port(&self, PortName { node, port }: &PortName) -> Result<PortId> {
        let found = self
            .fabric
            .physical_port(self.node(node)?, *port)
            .filter(|&found| self.fabric[found].peer.is_some());
        found.with_context(|| format!("\"{node}\" has no linked port {port}"))
    }

    fn start_burst(&mut self, name: &PortName, message: Message, repeat: &Repeat) -> Result<()> {
        let port = self.linked_port(name)?;
        ensure!(
            self.fabric.knows_manager(port),
            "no subnet manager has configured \"{}\"",
            name.node
        );
        self.fabric.emit(Burst {
            port,
            message,
            count: repeat.count,
            gap: Duration::from_micros(repeat.gap),
        });
        Ok(())
    }

    fn counters(&mut self, node: NodeId, clear: bool) -> Vec<(&'static str, u64)> {
        let mut values = self.fabric.nodes[node].counters.list();
        if clear {
            self.fabric.nodes[node].counters = NodeCounters::default();
        }
        if let Some(adapter) = self.adapter(node) {
            values.extend(adapter.counters());
            if clear {
                adapter.clear_counters();
            }
        }
        values
    }
}
