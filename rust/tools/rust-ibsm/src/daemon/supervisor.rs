// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `--every-port`: keeps a manager's process running on each port.
//!
//! A manager that crashes or blocks in its adapter's driver then leaves the other subnets alone.
//! Ports go by their GUIDs, since udev renames adapters after they have appeared.

use super::{local_ports, port_files::of_port, signals::Signals};
use crate::{dump, settings::Settings, subnet::Guid};
use anyhow::Result;
use mad_port::{Link, LocalPort};
use rustix::{
    process::{kill_process, set_parent_process_death_signal, Pid, Signal},
    thread::{nanosleep, Timespec},
};
use std::{
    collections::{btree_map::Entry, BTreeMap},
    env, fs, io, mem,
    os::unix::{fs::symlink, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

/// A look at the list of ports costs no firmware command.
const SCAN_INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
const RETRY_DELAY: Duration = Duration::from_secs(5);

enum Slot {
    Running(Child),
    /// Until its manager is started.
    Waiting(Instant),
    /// With the adapter's name at the time, since another name may be allowed.
    PassedOver(String),
}

/// For a manager that the supervisor has started: it stops even if the supervisor is killed.
pub fn follow() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
}

fn retry(port: Guid, why: &str) -> Slot {
    let seconds = RETRY_DELAY.as_secs();
    log::warn!("{port:#018x}: {why}; trying again in {seconds} s");
    Slot::Waiting(Instant::now() + RETRY_DELAY)
}

/// Makes `name` lead to the port's own file.
fn link(name: &Path, port: Guid) -> io::Result<()> {
    let file = of_port(name, port);
    let target = Path::new(file.file_name().unwrap_or_default());
    if !file.exists() || fs::read_link(name).is_ok_and(|it| it == target) {
        return Ok(());
    }
    let folder = name.parent().unwrap_or(name);
    let fresh = tempfile::Builder::new().make_in(folder, |it| symlink(target, it))?;
    Ok(fresh.persist(name)?)
}

struct Supervisor<'a> {
    settings: &'a Settings,
    /// Found at the start, since `/proc` no longer has the path after an upgrade.
    program: PathBuf,
    slots: BTreeMap<Guid, Slot>,
    /// The port whose status and dumps also have the names without a GUID.
    shown: Option<Guid>,
    is_idle: bool,
    is_link_failing: bool,
}

impl Supervisor<'_> {
    fn signal(&self, signal: Signal) {
        for (port, slot) in &self.slots {
            let Slot::Running(child) = slot else { continue };
            if let Err(error) = kill_process(Pid::from_child(child), signal) {
                log::error!("{port:#018x}: cannot signal its manager: {error}");
            }
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        for (&port, slot) in &mut self.slots {
            let Slot::Running(child) = slot else { continue };
            *slot = match child.try_wait()? {
                // It was too young to catch the signal.
                Some(status) if status.signal() == Some(Signal::HUP.as_raw()) => {
                    Slot::Waiting(Instant::now())
                }
                Some(status) => retry(port, &format!("its manager has ended with {status}")),
                None => continue,
            };
        }
        Ok(())
    }

    /// A manager ends by itself when its port goes, so a port that is missed once costs nothing.
    fn follow_ports(&mut self, ports: &[LocalPort]) {
        self.slots.retain(
            |&guid, slot| match (slot, ports.iter().find(|it| it.guid == guid)) {
                (Slot::Running(_), _) | (Slot::Waiting(_), Some(_)) => true,
                (Slot::PassedOver(device), Some(port)) => *device == port.device,
                (Slot::PassedOver(_), None) => false,
                (Slot::Waiting(_), None) => {
                    log::warn!("{guid:#018x}: the port is gone, and gets a manager if it returns");
                    false
                }
            },
        );
        for port in ports {
            let Entry::Vacant(entry) = self.slots.entry(port.guid) else {
                continue;
            };
            entry.insert(match self.settings.choice.allows(port) {
                Ok(()) => Slot::Waiting(Instant::now()),
                Err(why) => {
                    log::info!("{port} gets no manager: {why}");
                    Slot::PassedOver(port.device.clone())
                }
            });
        }
        let is_idle = (self.slots.values()).all(|it| matches!(it, Slot::PassedOver(_)));
        if !mem::replace(&mut self.is_idle, is_idle) && is_idle {
            log::warn!("waiting for a port; {}", LocalPort::none_fits(ports));
        }
    }

    fn start_managers(&mut self) {
        for (&port, slot) in &mut self.slots {
            if matches!(slot, Slot::Waiting(until) if *until <= Instant::now()) {
                let mut command = Command::new(&self.program);
                command.arg(format!("--supervised={port:#018x}"));
                *slot = match command.args(env::args_os().skip(1)).spawn() {
                    Ok(child) => Slot::Running(child),
                    Err(error) => retry(port, &format!("cannot start its manager: {error}")),
                };
            }
        }
    }

    /// The port that a lone manager would take. Once one with a link is found, the choice stands,
    /// so that a monitor of the status sees that port's failures.
    fn port_to_show(&mut self, ports: &[LocalPort]) -> Option<Guid> {
        if self.shown.is_some() {
            return self.shown;
        }
        let is_run = |it: &&LocalPort| matches!(self.slots.get(&it.guid), Some(Slot::Running(_)));
        let links = ports.iter().filter(is_run).map(|it| (it.link(), it.guid));
        let (link, port) = links.min_by_key(|it| it.0)?;
        self.shown = (link != Link::Down).then_some(port);
        Some(port)
    }

    fn show(&mut self, port: Guid) {
        let settings = self.settings;
        let dumps = dump::FILES.iter().filter(|_| settings.dump);
        let dumps = dumps.map(|it| settings.dump_dir.join(it.0));
        let mut names = [settings.status_file()].into_iter().chain(dumps);
        let failure = names.find_map(|name| Some((link(&name, port).err()?, name)));
        let was_failing = mem::replace(&mut self.is_link_failing, failure.is_some());
        if let Some((error, name)) = failure.filter(|_| !was_failing) {
            log::error!("cannot write {}: {error}", name.display());
        }
    }

    fn stop(self) -> io::Result<()> {
        self.signal(Signal::TERM);
        for slot in self.slots.into_values() {
            if let Slot::Running(mut child) = slot {
                child.wait()?;
            }
        }
        Ok(())
    }
}

pub fn run(settings: &Settings) -> Result<()> {
    settings.choice.listed()?;
    let signals = Signals::catch()?;
    let mut supervisor = Supervisor {
        settings,
        program: env::current_exe()?,
        slots: BTreeMap::new(),
        shown: None,
        is_idle: false,
        is_link_failing: false,
    };
    loop {
        let caught = signals.take();
        if caught.stop {
            return Ok(supervisor.stop()?);
        }
        for (is_caught, signal) in [
            (caught.reload, Signal::HUP),
            (caught.step, Signal::USR1),
            (caught.toggle, Signal::USR2),
        ] {
            if is_caught {
                supervisor.signal(signal);
            }
        }
        supervisor.reap()?;
        let ports = local_ports::list(settings);
        supervisor.follow_ports(&ports);
        supervisor.start_managers();
        if let Some(port) = supervisor.port_to_show(&ports) {
            supervisor.show(port);
        }
        // Unlike the standard library's sleep, this one ends at a signal.
        let _ = nanosleep(&SCAN_INTERVAL);
    }
}
