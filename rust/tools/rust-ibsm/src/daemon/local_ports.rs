// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Finds the host's ports that the settings choose.

use crate::{
    settings::{Backend, Settings},
    subnet::Guid,
};
use anyhow::{ensure, Context, Result};
use mad_port::{Link, LocalPort, Port};

fn backend(settings: &Settings) -> mad_port::Backend {
    match settings.backend {
        Backend::Auto => mad_port::Backend::Auto,
        Backend::Device => mad_port::Backend::Device,
        Backend::Libibumad => mad_port::Backend::Libibumad,
    }
}

pub fn list(settings: &Settings) -> Vec<LocalPort> {
    backend(settings).ports()
}

/// The ports with a link on which some manager runs, or is about to.
pub fn managed(settings: &Settings) -> Vec<Guid> {
    let choice = &settings.choice;
    let is_due = |it: &LocalPort| choice.every_port && choice.allows(it).is_ok();
    let linked = list(settings)
        .into_iter()
        .filter(|it| it.link() != Link::Down);
    let managed = linked.filter(|it| it.has_manager() || is_due(it));
    managed.map(|it| it.guid).collect()
}

pub fn open(settings: &Settings) -> Result<Port> {
    let choice = &settings.choice;
    if !choice.is_by_guid() {
        return Port::open(backend(settings), choice.device.as_deref(), choice.port);
    }
    let all = list(settings);
    let fits = |port: &&LocalPort| match choice.supervised {
        Some(guid) => port.guid == guid,
        None => choice.allows(port).is_ok(),
    };
    let chosen = all.iter().filter(fits).min_by_key(|it| it.link());
    let chosen = chosen.with_context(|| LocalPort::none_fits(&all))?;
    let port = Port::open(backend(settings), Some(&chosen.device), Some(chosen.number))?;
    ensure!(port.guid() == chosen.guid, "{chosen} has just been renamed");
    Ok(port)
}
