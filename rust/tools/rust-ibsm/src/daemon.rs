// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connects the manager to a port, the clock, signals and files.

use crate::{
    adopted::Adopted,
    assignments::Assignments,
    dump, files, logging,
    manager::{Agents, Manager, SiteFiles},
    sa,
    settings::{Backend, Settings},
    subnet::Guid,
    sweep::Stepping,
};
use anyhow::{bail, ensure, Context, Result};
use cli::Finding;
use mad_port::{
    smp::{method, Class, Smp},
    Agent, Batch, Port, QueueSizes,
};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use std::{
    collections::HashSet,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        Arc,
    },
    time::{Duration, Instant},
};

const LID_FILE: &str = "guid2lid";
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// With `--once`.
const MOST_SWEEPS: u32 = 4;

struct Signals([Arc<AtomicBool>; 4]);

impl Signals {
    fn catch() -> io::Result<Self> {
        let flags: [Arc<AtomicBool>; 4] = Default::default();
        for (signal, flag) in [
            (SIGTERM, 0),
            (SIGINT, 0),
            (SIGHUP, 1),
            (SIGUSR1, 2),
            (SIGUSR2, 3),
        ] {
            signal_hook::flag::register(signal, flags[flag].clone())?;
        }
        Ok(Self(flags))
    }

    /// Returns false if it is time to stop.
    fn deliver(&self, settings: &Settings, manager: &mut Manager) -> bool {
        let [stop, sweep, step, toggle] = self.0.each_ref().map(|it| it.swap(false, Relaxed));
        match sweep.then(|| settings.read_partitions()) {
            Some(Ok(policy)) => {
                manager.set_policy(policy);
                manager.sweep_afresh();
            }
            Some(Err(error)) => log::error!("{error:#}; the partitions stay as they are"),
            None => {}
        }
        manager.stepping = match manager.stepping {
            Stepping::Continuous if toggle => Stepping::Break,
            _ if toggle => Stepping::Continuous,
            Stepping::Break if step => Stepping::TakeOne,
            unchanged => unchanged,
        };
        !stop
    }
}

fn open(settings: &Settings) -> Result<(Port, Agents)> {
    let backend = match settings.backend {
        Backend::Auto => mad_port::Backend::Auto,
        Backend::Device => mad_port::Backend::Device,
        Backend::Libibumad => mad_port::Backend::Libibumad,
    };
    let choice = &settings.choice;
    let mut port = Port::open(backend, choice.device.as_deref(), choice.port)?;
    if port.backend() == mad_port::Backend::Device {
        let (qp0, qp1) = (settings.qp0_queue, settings.qp1_queue);
        port.set_queues(QueueSizes {
            qp0_send: qp0,
            qp0_receive: qp0,
            qp1_send: qp1,
            qp1_receive: qp1,
        })?;
    }
    let place = format!("{} port {}", port.device(), port.number());
    if let Some(guid) = choice.guid {
        ensure!(
            port.guid() == guid,
            "{place} does not have the GUID {guid:#018x}; choose the port with --device and --port"
        );
    }
    let mut register = |class: Class, class_version, methods: &[u8]| {
        let agent = Agent {
            class,
            class_version,
            methods: if settings.plan { &[] } else { methods },
            rmpp: class == Class::ADMINISTRATION,
        };
        port.register(&agent).with_context(|| {
            let Class(class) = class;
            format!("cannot serve class {class:#x} on {place}; is another manager running there?")
        })
    };
    let directed = register(
        Class::DIRECTED_ROUTE,
        Smp::CLASS_VERSION,
        &[method::GET, method::SET],
    )?;
    let lid_routed = register(
        Class::LID_ROUTED,
        Smp::CLASS_VERSION,
        &[method::GET, method::SET, method::TRAP],
    )?;
    let sa = register(Class::ADMINISTRATION, sa::VERSION, &sa::method::ALL)?;
    log::info!("on {place}, through {:?}", port.backend());
    Ok((
        port,
        Agents {
            directed,
            lid_routed,
            sa,
        },
    ))
}

/// Writes files. A subnet matters more than they do, so a failure is only logged.
#[derive(Default)]
struct FileWriter {
    failing: HashSet<PathBuf>,
}

impl FileWriter {
    fn write(
        &mut self,
        file: &Path,
        durably: bool,
        contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) {
        match files::replace(file, durably, contents) {
            Ok(()) => drop(self.failing.remove(file)),
            Err(error) if self.failing.insert(file.into()) => {
                log::error!("cannot write {}: {error}", file.display())
            }
            Err(_) => {}
        }
    }
}

fn send(port: &mut Port, manager: &mut Manager) {
    port.send(&mut manager.out, |_, _, error| {
        log::debug!("a MAD could not be sent: {error}")
    });
}

fn receive(
    port: &mut Port,
    manager: &mut Manager,
    batch: &mut Batch,
    until: Instant,
) -> Result<()> {
    let timeout = until.saturating_duration_since(Instant::now());
    port.receive(batch, timeout).context("the port is gone")?;
    let now = Instant::now();
    batch
        .iter()
        .for_each(|(umad_header, mad)| manager.receive(umad_header, mad, now));
    Ok(())
}

/// An answer that finds the port closed hangs ibsim's library.
fn await_answers(port: &mut Port, manager: &mut Manager) {
    let mut incoming = Batch::default();
    while let Some(until) = manager.answer_deadline().filter(|&it| it > Instant::now()) {
        if receive(port, manager, &mut incoming, until).is_err() {
            return;
        }
    }
}

fn print_plan(port: &mut Port, manager: &mut Manager) -> Result<()> {
    let mut incoming = Batch::default();
    let outcome = loop {
        let wake = manager.advance(Instant::now());
        if let Some(outcome) = manager.changes.outcome.take() {
            break outcome;
        }
        send(port, manager);
        receive(port, manager, &mut incoming, wake)?;
    };
    let plan = (manager.plan.as_ref()).ok_or_else(|| Finding(outcome.err().unwrap_or_default()))?;
    writeln!(io::stdout(), "{:#}", json!(plan))?;
    plan.obstacles
        .first()
        .map_or(Ok(()), |it| bail!(Finding(it.clone())))
}

fn serve(
    settings: &Settings,
    port: &mut Port,
    manager: &mut Manager,
    writer: &mut FileWriter,
) -> Result<()> {
    let signals = Signals::catch()?;
    let _is_sm = port.set_is_sm()?;
    let lid_file = settings.cache_dir.join(LID_FILE);
    let (mut incoming, mut next_status, mut sweeps) = (Batch::default(), Instant::now(), 0);
    let adopted_file = settings.cache_dir.join(Adopted::file_name(port.guid()));
    let mut stored = manager.assignments.adopted.clone();
    while signals.deliver(settings, manager) {
        let now = Instant::now();
        let mut wake = manager.advance(now);
        let outcome = manager.changes.outcome.take();
        // The LIDs are on disk before any port has one.
        if mem::take(&mut manager.changes.lids)
            || (outcome.is_some() && writer.failing.contains(&lid_file))
        {
            writer.write(&lid_file, true, |out| {
                files::write_lids(out, &manager.assignments.lids)
            });
        }
        let adopted = &manager.assignments.adopted;
        if mem::take(&mut manager.changes.adopted)
            && (*adopted != stored || writer.failing.contains(&adopted_file))
        {
            writer.write(&adopted_file, true, |out| adopted.write(out));
            stored.clone_from(adopted);
        }
        send(port, manager);

        if let Some(outcome) = outcome {
            for (name, write) in dump::FILES
                .iter()
                .filter(|_| settings.dump && manager.is_routed)
            {
                writer.write(&settings.dump_dir.join(name), false, |out| {
                    write(out, manager)
                });
            }
            sweeps += 1;
            match outcome {
                Ok(()) if settings.once => return Ok(()),
                Err(why) if settings.once && (sweeps == MOST_SWEEPS || manager.is_kept_out()) => {
                    bail!(Finding(why))
                }
                _ => {}
            }
        }
        if manager.changes.status && now >= next_status {
            (manager.changes.status, next_status) = (false, now + STATUS_INTERVAL);
            writer.write(&settings.status_file(), false, |out| {
                writeln!(out, "{:#}", manager.status())
            });
        } else if manager.changes.status {
            wake = wake.min(next_status);
        }
        receive(port, manager, &mut incoming, wake)?;
    }
    Ok(())
}

fn print_check(settings: &Settings, site: &SiteFiles) -> io::Result<()> {
    let hex = |guid: &Guid| format!("{guid:#018x}");
    let lids = site.assignments.lids.iter();
    let lids: serde_json::Map<_, _> = lids
        .map(|(guid, it)| (hex(guid), json!([it.first, it.last])))
        .collect();
    let report = json!({
        "settings": settings.given,
        "roots": Vec::from_iter(site.roots.iter().map(hex)),
        "lids": lids,
        "partitions": site.policy.as_ref().map(|it| it.to_json()),
    });
    writeln!(io::stdout(), "{report:#}")
}

pub fn run(settings: Settings) -> Result<()> {
    logging::start(&settings)?;
    settings.notes.iter().for_each(|it| log::info!("{it}"));
    let roots = settings.root_guid_file.as_deref().map(files::read_roots);
    let mut site = SiteFiles {
        assignments: Assignments::new(files::read_lids(&settings.cache_dir.join(LID_FILE))?),
        policy: settings.read_partitions()?,
        roots: roots.transpose()?.unwrap_or_default(),
    };
    if settings.check {
        return Ok(print_check(&settings, &site)?);
    }
    let (mut port, agents) = open(&settings)?;
    site.assignments.adopted =
        Adopted::read(&settings.cache_dir.join(Adopted::file_name(port.guid())))?;
    let mut manager = Manager::new(settings.clone(), site, port.guid(), agents, Instant::now());
    if settings.plan {
        return print_plan(&mut port, &mut manager);
    }
    let mut writer = FileWriter::default();
    let result = serve(&settings, &mut port, &mut manager, &mut writer);
    await_answers(&mut port, &mut manager);
    let mut status = manager.status();
    status["state"] = "stopped".into();
    writer.write(&settings.status_file(), false, |out| {
        writeln!(out, "{status:#}")
    });
    result
}
