// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connects the manager to a port, the clock, signals and files.

mod lid_files;
mod local_ports;
mod port_files;
mod signals;
mod supervisor;

use crate::{
    adopted::Adopted,
    assignments::Assignments,
    dump, files, logging,
    manager::{Agents, Manager, SiteFiles},
    sa,
    settings::Settings,
    subnet::Guid,
    sweep::Stepping,
};
use anyhow::{bail, Context, Result};
use cli::Finding;
use lid_files::LidFiles;
use mad_port::{
    smp::{method, Class, Smp},
    Agent, Batch, Port, QueueSizes,
};
use serde_json::{json, Value};
use signals::Signals;
use std::{
    collections::HashSet,
    io::{self, Write},
    mem,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// With `--once`.
const MOST_SWEEPS: u32 = 4;

/// Reads the site's files at the start. [`reload`] reads some of them again.
fn read_site(settings: &Settings) -> Result<SiteFiles> {
    let roots = settings.root_guid_file.as_deref().map(files::read_roots);
    let (policy, qos_policy) = settings.read_policies()?;
    Ok(SiteFiles {
        assignments: Assignments::new(files::read_lids(&lid_files::shared(&settings.cache_dir))?),
        policy,
        qos_policy,
        roots: roots.transpose()?.unwrap_or_default(),
    })
}

/// On SIGHUP.
fn reload(settings: &Settings, manager: &mut Manager) {
    match settings.read_policies() {
        Ok((policy, qos_policy)) => {
            manager.set_policy(policy);
            manager.set_qos_policy(qos_policy);
            manager.sweep_afresh();
        }
        Err(error) => log::error!("{error:#}; the partitions and the QoS policy stay as they are"),
    }
}

fn print_check(settings: &Settings, site: &SiteFiles) -> io::Result<()> {
    let hex = |guid: &Guid| format!("{guid:#018x}");
    let lids = site.assignments.lids.iter();
    let lids: serde_json::Map<_, _> = lids
        .map(|(guid, it)| (hex(guid), json!([it.first, it.last])))
        .collect();
    let mut report = json!({
        "settings": settings.given,
        "roots": Vec::from_iter(site.roots.iter().map(hex)),
        "lids": lids,
        "partitions": site.policy.as_ref().map(|it| it.to_json()),
    });
    if settings.qos.is_on {
        report["qos"] = json!({"tables": settings.qos.tables.to_json(), "policy": site.qos_policy});
    }
    writeln!(io::stdout(), "{report:#}")
}

/// Returns false if it is time to stop.
fn obey(signals: &Signals, settings: &Settings, manager: &mut Manager) -> bool {
    let caught = signals.take();
    if caught.reload {
        reload(settings, manager);
    }
    manager.stepping = match manager.stepping {
        Stepping::Continuous if caught.toggle => Stepping::Break,
        _ if caught.toggle => Stepping::Continuous,
        Stepping::Break if caught.step => Stepping::TakeOne,
        unchanged => unchanged,
    };
    !caught.stop
}

fn open(settings: &Settings) -> Result<(Port, Agents)> {
    let mut port = local_ports::open(settings)?;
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
        self.note(
            file,
            files::replace(file, durably, contents).map_err(Into::into),
        );
    }

    fn note(&mut self, file: &Path, result: Result<()>) {
        match result {
            Ok(()) => drop(self.failing.remove(file)),
            Err(error) if self.failing.insert(file.into()) => {
                log::error!("cannot write {}: {error:#}", file.display())
            }
            Err(_) => {}
        }
    }

    fn write_status(&mut self, settings: &Settings, port: &Port, mut status: Value) {
        (status["device"], status["port"]) = (port.device().into(), port.number().into());
        status["pid"] = std::process::id().into();
        let file = port_files::own(settings, settings.status_file());
        self.write(&file, false, |out| writeln!(out, "{status:#}"));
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
    lid_files: &LidFiles,
    signals: &Signals,
) -> Result<()> {
    let _is_sm = port.set_is_sm()?;
    let lid_file = lid_files::shared(&settings.cache_dir);
    let (mut incoming, mut next_status, mut sweeps) = (Batch::default(), Instant::now(), 0);
    let adopted_file = settings.cache_dir.join(Adopted::file_name(port.guid()));
    let mut stored = manager.assignments.adopted.clone();
    while obey(signals, settings, manager) {
        let now = Instant::now();
        let mut wake = manager.advance(now);
        let outcome = manager.changes.outcome.take();
        // The LIDs are on disk before any port has one.
        if mem::take(&mut manager.changes.lids)
            || (outcome.is_some() && writer.failing.contains(&lid_file))
        {
            let mut others = local_ports::managed(settings);
            others.retain(|it| !manager.subnet.by_port_guid.contains_key(it));
            let stored = lid_files.store(&manager.assignments.lids, &others);
            writer.note(&lid_file, stored);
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
                let file = port_files::own(settings, settings.dump_dir.join(name));
                writer.write(&file, false, |out| write(out, manager));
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
            writer.write_status(settings, port, manager.status());
        } else if manager.changes.status {
            wake = wake.min(next_status);
        }
        receive(port, manager, &mut incoming, wake)?;
    }
    Ok(())
}

/// Opens the port, and reads what is stored of its subnet.
fn prepare(settings: &Settings, mut site: SiteFiles) -> Result<(Port, Manager, LidFiles)> {
    let (port, agents) = open(settings)?;
    let lid_files = LidFiles {
        folder: settings.cache_dir.clone(),
        port: port.guid(),
        local: Vec::from_iter(local_ports::list(settings).iter().map(|it| it.guid)),
    };
    site.assignments.lids = lid_files.load(!settings.plan)?;
    site.assignments.adopted =
        Adopted::read(&settings.cache_dir.join(Adopted::file_name(port.guid())))?;
    let manager = Manager::new(settings.clone(), site, port.guid(), agents, Instant::now());
    Ok((port, manager, lid_files))
}

fn manage(settings: &Settings) -> Result<()> {
    let signals = Signals::catch()?;
    let (mut port, mut manager, lid_files) = prepare(settings, read_site(settings)?)?;
    let mut writer = FileWriter::default();
    let result = serve(
        settings,
        &mut port,
        &mut manager,
        &mut writer,
        &lid_files,
        &signals,
    );
    await_answers(&mut port, &mut manager);
    let mut status = manager.status();
    status["state"] = "stopped".into();
    writer.write_status(settings, &port, status);
    result
}

pub fn run(settings: Settings) -> Result<()> {
    logging::start(&settings)?;
    settings.notes.iter().for_each(|it| log::info!("{it}"));
    if settings.check {
        settings.choice.listed()?;
        Ok(print_check(&settings, &read_site(&settings)?)?)
    } else if settings.plan {
        let (mut port, mut manager, _) = prepare(&settings, read_site(&settings)?)?;
        print_plan(&mut port, &mut manager)
    } else if let Some(guid) = settings.choice.supervised {
        supervisor::follow()?;
        manage(&settings).with_context(|| format!("{guid:#018x}"))
    } else if settings.choice.every_port {
        // A file that no port's manager could read is an error at once.
        read_site(&settings)?;
        supervisor::run(&settings)
    } else {
        manage(&settings)
    }
}
