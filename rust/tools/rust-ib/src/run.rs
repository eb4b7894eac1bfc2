// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! `rust-ib run`: puts a libibumad program on the MAD device.
//!
//! The library has its paths compiled in, so the program gets a mount namespace in which they lead
//! to our nodes.

use crate::ports::{self, CLASS, MAD_NODE};
use anyhow::{Context, Result};
use proto::mad::abi;
use rustix::{
    mount::{self, MountFlags, MountPropagationFlags},
    thread::{unshare_unsafe, UnshareFlags},
};
use std::{
    ffi::OsString,
    fs, io,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command},
};

/// libibumad looks at no higher number.
const UMAD_PORTS: u32 = 64;
const UMAD_CLASS: &str = "infiniband_mad";
/// Each of `ib_umad`'s names, and ours for it.
const NODES: [(&str, &str); 2] = [("umad", MAD_NODE), ("issm", "rust_issm")];

/// Run an unmodified libibumad program, such as opensm, on rust_ib's MAD device
///
/// The program and its children see rust_umadN and rust_issmN as umadN and issmN, whether or not
/// ib_umad is loaded. Other processes are not affected. It needs root.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rust-ib run -- opensm --daemon
  rust-ib run -- ibnetdiscover

The exit status is the program's: 127 if it is not found, and 126 if it cannot be run.")]
pub struct Arguments {
    /// The program
    program: OsString,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Covers `parent/name` with an empty folder. Returns where the original can still be seen.
fn cover(parent: &str, name: &str) -> Result<PathBuf> {
    let folder = Path::new(parent).join(name);
    let window = folder.join(".covered");
    mount::mount("rust-ib", &folder, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    fs::create_dir(&window)?;
    // It is not recursive, and so leaves the cover out.
    mount::mount_bind(parent, &window)?;
    Ok(window.join(name))
}

/// Links every number, so that ports which come later are found too.
fn link_nodes(from: &Path, to: &Path) -> io::Result<()> {
    for (theirs, ours) in NODES {
        for number in 0..UMAD_PORTS {
            let target = to.join(format!("{ours}{number}"));
            symlink(target, from.join(format!("{theirs}{number}")))?;
        }
    }
    Ok(())
}

fn replace_class() -> Result<()> {
    let classes = Path::new("/sys/class");
    for class in fs::read_dir(cover("/sys", "class")?)? {
        let class = class?;
        if class.file_name() != UMAD_CLASS {
            // A link would change where the relative links inside it lead.
            let place = classes.join(class.file_name());
            fs::create_dir(&place)?;
            mount::mount_bind(class.path(), &place)?;
        }
    }
    let umad = classes.join(UMAD_CLASS);
    fs::create_dir(&umad)?;
    fs::write(umad.join("abi_version"), format!("{}\n", abi::VERSION))?;
    Ok(link_nodes(&umad, Path::new(CLASS))?)
}

fn replace_nodes() -> Result<()> {
    let nodes = Path::new("/dev/infiniband");
    let real = cover("/dev", "infiniband")?;
    link_nodes(nodes, &real)?;
    for node in fs::read_dir(real)? {
        let node = node?;
        match symlink(node.path(), nodes.join(node.file_name())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(())
}

fn enter_namespace() -> Result<()> {
    // SAFETY: Only unsharing the file table could invalidate a descriptor.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    // The host's mounts still show here, and ours do not show there.
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    Ok(mount::mount_change("/", one_way)?)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ports::all()?;
    enter_namespace().context("cannot make a mount namespace, which needs root")?;
    replace_class().context("cannot rearrange /sys/class")?;
    replace_nodes().context("cannot rearrange /dev/infiniband")?;

    let Arguments { program, arguments } = arguments;
    let error = Command::new(program).args(arguments).exec();
    eprintln!("rust-ib: cannot run {}: {error}", program.to_string_lossy());
    process::exit(match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    })
}
