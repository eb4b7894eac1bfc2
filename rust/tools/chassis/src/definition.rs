// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! An IBNL file as it was written.

use crate::{error::Result, limit, Error, Kind, Position, Rate};
use std::{
    collections::HashMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

#[derive(Debug)]
pub(crate) struct Word {
    pub text: String,
    pub at: Position,
}

#[derive(Debug)]
pub(crate) enum Part {
    Chip {
        kind: Kind,
        ports: u8,
        device: String,
    },
    Board(Word),
}

#[derive(Debug)]
pub(crate) struct Instance {
    pub name: Word,
    pub part: Part,
}

#[derive(Debug)]
pub(crate) enum Target {
    /// A port of the enclosing section.
    Outside(Word),
    Inside {
        instance: Word,
        port: Word,
    },
}

#[derive(Debug)]
pub(crate) struct Arrow {
    pub instance: usize,
    pub port: Word,
    pub rate: Rate,
    pub target: Target,
}

/// A board, or the system itself.
#[derive(Debug, Default)]
pub(crate) struct Section {
    pub instances: Vec<Instance>,
    pub by_name: HashMap<String, usize>,
    pub arrows: Vec<Arrow>,
}

#[derive(Debug)]
pub(crate) struct Attribute {
    pub chip: Word,
    pub name: String,
    pub value: Option<String>,
}

/// One type of system, with its boards.
#[derive(Debug, Default)]
pub struct Definition {
    pub(crate) file: PathBuf,
    pub(crate) names: Vec<String>,
    pub(crate) boards: Vec<Section>,
    pub(crate) board_by_name: HashMap<String, usize>,
    pub(crate) top: Section,
    pub(crate) attributes: Vec<Attribute>,
}

pub(crate) fn read_text(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|it| {
            it.take(limit::FILE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .map_err(|error| Error::new(error.to_string()).in_file(file))?;
    if bytes.len() > limit::FILE_BYTES {
        let message = format!(
            "it is longer than the limit of {} MiB",
            limit::FILE_BYTES >> 20
        );
        return Err(Error::new(message).in_file(file));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl Definition {
    /// The type's name, and then its aliases.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}
