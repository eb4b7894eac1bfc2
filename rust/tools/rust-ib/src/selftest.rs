// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib selftest`: the conformance suite, for whoever has real adapters.

use crate::{
    host, query,
    session::{self, send_hello, Handler, Service, Session},
    table,
};
use anyhow::{ensure, Context, Result};
use cli::Finding;
use rds_traffic::{
    conform::{self, Target},
    socket::{is_timeout, MAX_MESSAGE_SIZE},
};
use serde::Serialize;
use serde_json::json;
use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr},
    time::Instant,
};

const SERVICE: Service = *b"tests/01";
const PORT: u16 = 4001;
/// A target's socket buffers, its arena, and the message in hand.
const TARGET_BYTES: usize = 10 * MAX_MESSAGE_SIZE;
/// The cases from this one on are refusals, each of which resets its connection.
const FIRST_REFUSAL: &str = "bad-key";

/// What an end can do, as bits.
mod can {
    pub const RUST_IB: u64 = 1;
    pub const ATOMICS: u64 = 2;
    pub const MASKED_ATOMICS: u64 = 4;
}

/// Each case, what it needs of this end, and what of the server.
const CASES: [(&str, u64, u64); 20] = {
    use can::*;
    [
        ("messages", 0, 0),
        ("latency-stamps", 0, 0),
        ("congestion", 0, 0),
        ("write", 0, 0),
        ("read", 0, 0),
        ("pipeline", 0, 0),
        ("fence", 0, 0),
        ("use-once", 0, 0),
        ("silent", RUST_IB, 0),
        ("early-registration", 0, RUST_IB),
        ("get-mr", 0, RUST_IB),
        ("atomics", RUST_IB | ATOMICS, RUST_IB | ATOMICS),
        (
            "atomics-with-messages",
            RUST_IB | ATOMICS,
            RUST_IB | ATOMICS,
        ),
        ("masked-atomics", MASKED_ATOMICS, RUST_IB | MASKED_ATOMICS),
        ("bad-key", 0, 0),
        ("bad-range", 0, RUST_IB),
        ("exact-range", 0, RUST_IB),
        ("invalidate", 0, RUST_IB),
        ("recverr", RUST_IB, 0),
        ("bad-atomics", RUST_IB | ATOMICS, RUST_IB | ATOMICS),
    ]
};

/// Run the conformance suite against a server, and print a report to send back
///
/// It checks messages, congestion, RDMA, atomics, refusals and inline receive. A case that a
/// transport or an adapter cannot do is skipped, with the reason. The exit status is 3 if any
/// fails.
#[derive(clap::Args)]
#[command(mut_arg("once", |it| it.hide(true)))]
#[command(after_help = "Examples:
  rust-ib selftest --server
  rust-ib selftest 192.0.2.2
  rust-ib selftest 192.0.2.2 --json > report.json")]
pub struct Arguments {
    #[command(flatten)]
    session: session::Arguments,
    /// A type of service that no other program uses, for the cases that reset their connection
    // On RoCE it is DSCP 7, which is for local use and by default has the priority of 0.
    #[arg(long, value_name = "TOS", default_value_t = 28)]
    spare_tos: u8,
    /// Print JSON, with this host's adapters, attributes and parameters
    #[arg(long)]
    json: bool,
}

fn abilities(address: IpAddr) -> u64 {
    let device = host::port_of(address)
        .map(|it| it.device)
        .unwrap_or_default();
    let transport = if host::transport() == Some("rust_ib") {
        can::RUST_IB
    } else {
        0
    };
    // Only mlx4 adapters can be asked. Others are taken to have the plain atomics.
    let atomics = match exp_node::query(device.as_bytes()) {
        Ok(it) if it.masked_atomic_caps.masked_log_atomic_arg_sizes != 0 => {
            can::ATOMICS | can::MASKED_ATOMICS
        }
        Ok(it) if it.base.atomic_cap == 0 => 0,
        _ => can::ATOMICS,
    };
    transport | atomics
}

fn serve(session: Session) -> Result<()> {
    let ours = abilities(session.peer.socket.address()?.ip());
    let target = Target::new(session.peer)?;
    send_hello(target.peer(), SERVICE, &[ours])?;
    target.serve()
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Outcome {
    case: &'static str,
    verdict: Verdict,
    milliseconds: u128,
    detail: Option<String>,
}

type Judgement = (Verdict, Option<String>);

fn judge(result: Result<Option<String>>) -> Judgement {
    match result {
        Ok(detail) => (Verdict::Passed, detail),
        Err(error) if is_timeout(&error) => {
            (Verdict::Failed, Some(format!("timed out: {error:#}")))
        }
        Err(error) => (Verdict::Failed, Some(format!("{error:#}"))),
    }
}

fn lack(end: &str, missing: u64) -> Option<Judgement> {
    let what = match missing {
        0 => return None,
        _ if missing & can::RUST_IB != 0 => "does not run rust_ib",
        _ if missing & can::ATOMICS != 0 => "has an adapter without atomics",
        _ => "reports no masked atomics",
    };
    Some((Verdict::Skipped, Some(format!("{end} {what}"))))
}

fn inline_receive(local: IpAddr) -> Judgement {
    let is_fit = |it: &host::Port| {
        exp_node::query(it.device.as_bytes()).is_ok_and(|it| it.inline_recv_sz != 0)
    };
    let Some(host::Port {
        device,
        port,
        lid: Some(lid),
        ..
    }) = host::port_of(local).filter(is_fit)
    else {
        let reason = "it needs rust_ib and an InfiniBand port of an mlx4 adapter";
        return (Verdict::Skipped, Some(reason.into()));
    };
    let size = mlx4exp::loopback::check(&device, port, lid).context(device);
    judge(size.map(|size| Some(format!("up to {size} bytes"))))
}

/// Each case has a session of its own, so that a failure leaves nothing for the next.
fn run_case(
    arguments: &Arguments,
    ends: (SocketAddr, SocketAddr),
    name: &str,
    tos: u8,
    fence_reads: bool,
) -> Judgement {
    judge(
        arguments
            .session
            .call(SERVICE, ends, tos, &[])
            .and_then(|session| {
                conform::initiate(session.peer, &[name], fence_reads, |_| {})?;
                Ok(None)
            }),
    )
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.session.server {
        let cost = |_: &[u64]| Ok(TARGET_BYTES);
        return arguments
            .session
            .listen(SERVICE, PORT, Handler { cost, serve });
    }
    let ends @ (local, server) = arguments.session.ends(PORT)?;
    let first = arguments.session.call(SERVICE, ends, 0, &[])?;
    let (ours, theirs) = (
        abilities(local.ip()),
        first.parameters.first().copied().unwrap_or(0),
    );
    conform::initiate(first.peer, &[""; 0], false, |_| {})?;

    let (kernel, version) = (
        host::read("/proc/sys/kernel/osrelease"),
        env!("CARGO_PKG_VERSION"),
    );
    let name = |end| {
        if end & can::RUST_IB != 0 {
            "rust_ib"
        } else {
            "another transport"
        }
    };
    let mut out = io::stdout();
    if !arguments.json {
        writeln!(out, "rust-ib {version} on Linux {kernel}")?;
        writeln!(
            out,
            "{} with {}, to {} with {}\n",
            local.ip(),
            name(ours),
            server.ip(),
            name(theirs)
        )?;
        table::write(&out, &host::adapters())?;
        writeln!(out)?;
    }

    let mut outcomes = Vec::new();
    let mut record = |case, test: &dyn Fn() -> Judgement| -> io::Result<()> {
        let start = Instant::now();
        let (verdict, detail) = test();
        if !arguments.json {
            let word = json!(verdict).as_str().unwrap_or_default().to_owned();
            let detail = table::harmless(detail.as_deref().unwrap_or_default());
            writeln!(out, "{}", format!("{case:24}{word:9}{detail}").trim_end())?;
        }
        outcomes.push(Outcome {
            case,
            verdict,
            milliseconds: start.elapsed().as_millis(),
            detail,
        });
        Ok(())
    };
    record("inline-receive", &|| inline_receive(local.ip()))?;
    let mut tos = 0;
    for (case, here, there) in CASES {
        if case == FIRST_REFUSAL {
            tos = arguments.spare_tos;
        }
        record(case, &|| {
            let skipped = lack("this host", here & !ours).or(lack("the server", there & !theirs));
            skipped
                .unwrap_or_else(|| run_case(arguments, ends, case, tos, ours & can::RUST_IB == 0))
        })?;
    }

    let count = |verdict| outcomes.iter().filter(|it| it.verdict == verdict).count();
    let [passed, failed, skipped] = [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
    if arguments.json {
        table::print_json(&json!({
            "version": version,
            "kernel": kernel,
            "local": {"address": local.ip(), "transport": name(ours)},
            "server": {"address": server.ip(), "transport": name(theirs)},
            "adapters": host::adapters(),
            "ports": host::ports(),
            "attributes": query::query_all().unwrap_or_default(),
            "parameters": host::settings(),
            "cases": outcomes,
        }))?;
    } else {
        writeln!(out, "\n{passed} passed, {failed} failed, {skipped} skipped")?;
    }
    ensure!(
        failed == 0,
        Finding(format!("{failed} of the cases failed"))
    );
    Ok(())
}
