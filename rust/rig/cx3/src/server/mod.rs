// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Connects the model to the world: a socket for each guest, the control socket, and a clock.

mod memory;
mod shared;
mod vfio;

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{mpsc, Arc};
use std::thread;

use anyhow::{anyhow, Context, Result};

use crate::model::Model;
use shared::Shared;

/// Serves adapter `n` on `sockets[n]`, until each has had a guest come and go.
///
/// The control socket is created last, so a caller may wait for it alone.
pub fn serve(model: Model, sockets: &[PathBuf], control: &Path) -> Result<()> {
    let listening = |path: &Path| format!("cannot listen on {}", path.display());
    let servers = sockets
        .iter()
        .zip(&model.adapters)
        .map(|(path, adapter)| vfio::listen(path, adapter).with_context(|| listening(path)));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let listener = UnixListener::bind(control).with_context(|| listening(control))?;

    let shared = Arc::new(Shared::new(model));
    let (timer, controlled) = (Arc::clone(&shared), Arc::clone(&shared));
    thread::spawn(move || timer.keep_time());
    thread::spawn(move || controlled.accept_controllers(&listener));
    let (report, outcomes) = mpsc::channel();
    for (index, server) in servers.into_iter().enumerate() {
        let (shared, report) = (Arc::clone(&shared), report.clone());
        thread::spawn(move || report.send(vfio::run(server, &shared, index)));
    }
    drop(report);
    let outcome = outcomes.into_iter().collect::<Result<(), _>>();
    std::fs::remove_file(control)
        .with_context(|| format!("cannot remove {}", control.display()))?;
    outcome.map_err(|error| anyhow!("vfio-user: {error}"))
}
