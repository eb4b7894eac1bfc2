// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The `cx3` program.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, Context, Result};
use clap::Parser;
use cx3::fabric::topology::{self, Topology};
use cx3::hca::capabilities::Profile;
use cx3::model::Model;
use cx3::{control, server};

/// A model of ConnectX-3 adapters and their InfiniBand subnet, served to QEMU over vfio-user
#[derive(Parser)]
#[command(version)]
enum Arguments {
    /// Serve adapters until their guests are gone
    Serve {
        /// The vfio-user socket of an adapter; repeat it for each, in the order of the Hca records
        #[arg(long = "adapter", value_name = "SOCKET", required = true)]
        adapters: Vec<PathBuf>,
        /// The control socket
        #[arg(long, value_name = "SOCKET")]
        control: PathBuf,
        /// A subnet in ibsim's format, in place of the built-in one
        #[arg(long, value_name = "FILE")]
        topology: Option<PathBuf>,
        #[arg(long, value_enum, default_value_t)]
        capabilities: Profile,
        /// Take time wherever hardware may, by delays drawn from this seed
        #[arg(long, value_name = "SEED")]
        strict: Option<u64>,
    },
    /// Send one command to a running model
    Control {
        socket: PathBuf,
        /// link, drop, delay, hold, held, release, trap, query, catastrophe, interrupts or
        /// counters, and its arguments
        #[arg(required = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Check a topology file, and list its nodes and links
    Topology { file: Option<PathBuf> },
}

fn load(file: Option<&Path>) -> Result<Topology> {
    let Some(file) = file else {
        return topology::DEFAULT.parse();
    };
    let read = || std::fs::read_to_string(file)?.parse();
    read().with_context(|| file.display().to_string())
}

fn list(Topology { nodes, links }: &Topology) -> Result<()> {
    let mut output = std::io::stdout().lock();
    for node in nodes {
        writeln!(
            output,
            "{:?} {} \"{}\" {:#018x}",
            node.kind, node.ports, node.name, node.guid
        )?;
    }
    for (near, far) in links {
        writeln!(
            output,
            "\"{}\"[{}] \"{}\"[{}]",
            nodes[near.node].name, near.number, nodes[far.node].name, far.number
        )?;
    }
    Ok(())
}

fn send(socket: &Path, words: &[String]) -> Result<()> {
    let mut stream = UnixStream::connect(socket)
        .with_context(|| format!("cannot reach {}", socket.display()))?;
    writeln!(
        stream,
        "{}",
        shlex::try_join(words.iter().map(String::as_str))?
    )?;
    let answer = BufReader::new(stream)
        .lines()
        .next()
        .context("the model did not answer")??;
    let Some(values) = answer.strip_prefix(control::OK) else {
        bail!("{}", answer.trim_start_matches(control::ERROR).trim());
    };
    Ok(values
        .split_whitespace()
        .try_for_each(|value| writeln!(std::io::stdout(), "{value}"))?)
}

fn run(arguments: Arguments) -> Result<()> {
    match arguments {
        Arguments::Serve {
            adapters,
            control,
            topology,
            capabilities,
            strict,
        } => {
            let model = Model::new(
                load(topology.as_deref())?,
                adapters.len(),
                capabilities,
                strict,
            )?;
            server::serve(model, &adapters, &control)
        }
        Arguments::Control { socket, command } => send(&socket, &command),
        Arguments::Topology { file } => list(&load(file.as_deref())?),
    }
}

fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::new().filter_or("RUST_IB_CX3_LOG", "warn"));
    if let Err(error) = run(Arguments::parse()) {
        eprintln!("cx3: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
