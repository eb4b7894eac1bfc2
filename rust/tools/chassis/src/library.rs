// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Finding the definition of a type.

use crate::{definition::read_text, error::Result, parse, Definition, Error};
use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

/// Where Debian's package libibdm1 has its definitions.
const INSTALLED: &str = "/usr/lib/x86_64-linux-gnu/ibdm1.5.7/ibnl";
const PATH_VARIABLE: &str = "IBDM_IBNL_PATH";

/// The `.ibnl` files of some folders. A fault in one file does not affect the others.
#[derive(Default)]
pub struct Library {
    files: BTreeMap<String, PathBuf>,
    unreadable: Vec<Error>,
}

impl Library {
    /// Debian's definitions, and then those in the folders of `IBDM_IBNL_PATH`.
    pub fn installed() -> Self {
        let more = env::var(PATH_VARIABLE).unwrap_or_default();
        let more = more.split([':', ',', ' ']).filter(|it| !it.is_empty());
        Self::of([INSTALLED].into_iter().chain(more))
    }

    /// A later definition of a name replaces an earlier one.
    pub fn of(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut library = Self::default();
        for folder in folders {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let is_ibnl = |it: &PathBuf| {
                it.extension()
                    .is_some_and(|it| it.eq_ignore_ascii_case("ibnl"))
            };
            let mut files: Vec<_> = entries.map(|it| it.path()).filter(is_ibnl).collect();
            files.sort();
            for file in files.into_iter().filter(|it| it.is_file()) {
                match read_text(&file).and_then(|text| parse::type_names(&text)) {
                    Ok(names) => library
                        .files
                        .extend(names.into_iter().map(|it| (it, file.clone()))),
                    Err(error) => library.unreadable.push(error.in_file(file)),
                }
            }
        }
        library
    }

    /// Each name and alias in order, with its file.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.files
            .iter()
            .map(|(name, file)| (name.as_str(), file.as_path()))
    }

    /// Why some files define no type.
    pub fn unreadable(&self) -> &[Error] {
        &self.unreadable
    }

    pub fn find(&self, name: &str) -> Result<Definition> {
        if let Some(file) = self.files.get(name) {
            return Definition::read(file);
        }
        let similar = self.files.keys().find(|it| it.eq_ignore_ascii_case(name));
        let advice = match (similar, self.unreadable.first()) {
            (Some(similar), _) => format!("there is `{similar}`"),
            (_, Some(error)) => format!("a file was left out: {error}"),
            _ if self.files.is_empty() => format!("install libibdm1, or set {PATH_VARIABLE}"),
            _ => format!("{PATH_VARIABLE} names more folders of definitions"),
        };
        Err(Error::new(format!(
            "no type is called `{}`; {advice}",
            name.escape_debug()
        )))
    }
}
