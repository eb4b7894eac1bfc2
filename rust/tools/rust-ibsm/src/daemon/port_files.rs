// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The names of the files of which each port has its own.

use crate::{settings::Settings, subnet::Guid};
use std::path::{Path, PathBuf};

/// Puts the port's GUID before the extension, as Debian does with OpenSM's logs.
pub fn of_port(file: &Path, port: Guid) -> PathBuf {
    let mut name = file.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{port:#018x}"));
    if let Some(extension) = file.extension() {
        name.push(".");
        name.push(extension);
    }
    file.with_file_name(name)
}

/// Where this process writes what a lone manager writes to `file`.
pub fn own(settings: &Settings, file: PathBuf) -> PathBuf {
    match settings.choice.supervised {
        Some(port) => of_port(&file, port),
        None => file,
    }
}
