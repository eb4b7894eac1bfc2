// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connects the manager to a port, the clock, signals and files.

use crate::{
    administration, dump, files,
    lids::Remembered,
    manager::Manager,
    settings::{Backend, Settings},
    subnet::Guid,
    sweep::Stepping,
};
use anyhow::{bail, Context, Result};
use cli::Finding;
use mad_port::{
    smp::{class, method, Smp},
    Agent, Batch, Port, QueueSizes,
};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use std::{
    collections::HashSet,
    fs::File,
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
/// A signal that comes just before a wait is seen after so long.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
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
    fn deliver(&self, manager: &mut Manager) -> bool {
        let [stop, sweep, step, toggle] = self.0.each_ref().map(|it| it.swap(false, Relaxed));
        if sweep {
            manager.sweep_afresh();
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

fn start_log(settings: &Settings) -> Result<()> {
    let mut builder = env_logger::Builder::new();
    builder.filter_level(if settings.verbose {
        log::LevelFilter::Debug
    } else {
        log::LevelFilter::Info
    });
    builder.format_target(false).format_timestamp_millis();
    if let Some(path) = &settings.log_file {
        let file = File::options().create(true).append(true).open(path);
        builder.target(env_logger::Target::Pipe(Box::new(
            file.with_context(|| format!("cannot open {}", path.display()))?,
        )));
    } else if std::env::var_os("JOURNAL_STREAM").is_some() {
        builder.format_timestamp(None);
    }
    Ok(builder.try_init()?)
}

/// Returns the port, and its agent for directed routes.
fn open(settings: &Settings) -> Result<(Port, u32)> {
    let backend = match settings.backend {
        Backend::Auto => mad_port::Backend::Auto,
        Backend::Device => mad_port::Backend::Device,
        Backend::Libibumad => mad_port::Backend::Libibumad,
    };
    let mut port = Port::open(backend, settings.device.as_deref(), settings.port)?;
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
    let mut register = |class, class_version, methods: &[u8]| {
        let agent = Agent {
            class,
            class_version,
            methods,
            rmpp: class == class::ADMINISTRATION,
        };
        port.register(&agent).with_context(|| {
            format!("cannot serve class {class:#x} on {place}; is another manager running there?")
        })
    };
    let directed = register(
        class::DIRECTED,
        Smp::CLASS_VERSION,
        &[method::GET, method::SET],
    )?;
    register(
        class::LID_ROUTED,
        Smp::CLASS_VERSION,
        &[method::GET, method::SET, method::TRAP],
    )?;
    register(
        class::ADMINISTRATION,
        administration::VERSION,
        &administration::method::ALL,
    )?;
    log::info!("on {place}, through {:?}", port.backend());
    Ok((port, directed))
}

/// Writes files. A subnet matters more than they do, so a failure is only logged.
#[derive(Default)]
struct Scribe {
    failing: HashSet<PathBuf>,
}

impl Scribe {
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

fn serve(
    settings: &Settings,
    port: &mut Port,
    manager: &mut Manager,
    scribe: &mut Scribe,
) -> Result<()> {
    let signals = Signals::catch()?;
    let _advertisement = port.advertise_manager()?;
    let lid_file = settings.cache_dir.join(LID_FILE);
    let (mut incoming, mut next_status, mut sweeps) = (Batch::default(), Instant::now(), 0);
    while signals.deliver(manager) {
        let now = Instant::now();
        let mut wake = manager.advance(now).unwrap_or(now + LONGEST_WAIT);
        let outcome = manager.news.outcome.take();
        // The LIDs are on disk before any port has one.
        if mem::take(&mut manager.news.lids)
            || (outcome.is_some() && scribe.failing.contains(&lid_file))
        {
            scribe.write(&lid_file, true, |out| files::write_lids(out, &manager.lids));
        }
        port.send(&mut manager.out, |_, _, error| {
            log::debug!("a MAD could not be sent: {error}")
        });

        if let Some(outcome) = outcome {
            for (name, write) in dump::FILES
                .iter()
                .filter(|_| settings.dump && outcome.is_ok())
            {
                scribe.write(&settings.dump_dir.join(name), false, |out| {
                    write(out, manager)
                });
            }
            sweeps += 1;
            match outcome {
                Ok(()) if settings.once => return Ok(()),
                Err(why) if settings.once && (sweeps == MOST_SWEEPS || manager.stands_by()) => {
                    bail!(Finding(why))
                }
                _ => {}
            }
        }
        if manager.news.status && now >= next_status {
            (manager.news.status, next_status) = (false, now + STATUS_INTERVAL);
            scribe.write(&settings.status_file(), false, |out| {
                writeln!(out, "{:#}", manager.status())
            });
        } else if manager.news.status {
            wake = wake.min(next_status);
        }

        let patience = wake
            .saturating_duration_since(Instant::now())
            .min(LONGEST_WAIT);
        port.receive(&mut incoming, patience)
            .context("the port is gone")?;
        let now = Instant::now();
        incoming
            .iter()
            .for_each(|(envelope, mad)| manager.receive(envelope, mad, now));
    }
    Ok(())
}

fn print_check(settings: &Settings, lids: &Remembered, roots: &[Guid]) -> io::Result<()> {
    let hex = |guid: &Guid| format!("{guid:#018x}");
    let lids: serde_json::Map<_, _> = lids
        .iter()
        .map(|(guid, it)| (hex(guid), json!([it.first, it.last])))
        .collect();
    let roots = Vec::from_iter(roots.iter().map(hex));
    let report = json!({"settings": settings.given, "roots": roots, "lids": lids});
    writeln!(io::stdout(), "{report:#}")
}

pub fn run(settings: Settings) -> Result<()> {
    let lids = files::read_lids(&settings.cache_dir.join(LID_FILE))?;
    let roots = settings
        .root_guid_file
        .as_deref()
        .map(files::read_roots)
        .transpose()?
        .unwrap_or_default();
    if settings.check {
        return Ok(print_check(&settings, &lids, &roots)?);
    }
    start_log(&settings)?;
    let (mut port, agent) = open(&settings)?;
    let (guid, now) = (port.guid(), Instant::now());
    let mut manager = Manager::new(settings.clone(), guid, agent, lids, roots, now);
    let mut scribe = Scribe::default();
    let result = serve(&settings, &mut port, &mut manager, &mut scribe);
    let mut status = manager.status();
    status["state"] = "stopped".into();
    scribe.write(&settings.status_file(), false, |out| {
        writeln!(out, "{status:#}")
    });
    result
}
