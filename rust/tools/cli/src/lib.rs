// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What the installed programs share: arguments, manuals and exit statuses.

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::{generate, Shell};
use clap_mangen::Man;
use std::{
    env, error, fmt,
    fs::{self, File},
    io,
    path::Path,
    process::ExitCode,
};

/// The error of a program that did its work, and found something wrong.
#[derive(Debug)]
pub struct Finding(pub String);

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Finding {}

const FOUND_A_FAULT: u8 = 3;

/// Reads a decimal number, or a hexadecimal one with `0x`.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = number.map_err(|_| "expected a decimal number, or a hexadecimal one with 0x")?;
    number.try_into().map_err(|_| "the number is too large")
}

fn create(folder: &Path, kind: &str, name: &str) -> io::Result<File> {
    fs::create_dir_all(folder.join(kind))?;
    File::create(folder.join(kind).join(name))
}

fn write_pages(command: &Command, source: &str, folder: &Path) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let page = Man::new(command.clone()).section("8").source(source);
    page.render(&mut create(folder, "man", &format!("{name}.8"))?)?;
    (command.get_subcommands()).try_for_each(|command| write_pages(command, source, folder))
}

/// Writes the manual pages and the shells' completions, for the build.
fn write_manual(command: Command, folder: &Path) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let name = command.get_name().to_owned();
    write_pages(&command, command.render_version().trim(), folder)?;
    for (shell, file) in [
        (Shell::Bash, name.clone()),
        (Shell::Zsh, format!("_{name}")),
        (Shell::Fish, format!("{name}.fish")),
    ] {
        let mut file = create(folder, &shell.to_string(), &file)?;
        generate(shell, &mut command, &name, &mut file);
    }
    Ok(())
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    kind == Some(io::ErrorKind::BrokenPipe)
}

/// Runs the program whose arguments are `A`, and reports its error.
pub fn main<A: CommandFactory>(run: impl FnOnce() -> Result<()>) -> ExitCode {
    let result = match &env::args_os().collect::<Vec<_>>()[..] {
        [_, option, folder] if option == "--write-manual" => {
            write_manual(A::command(), folder.as_ref()).map_err(Into::into)
        }
        _ => run(),
    };
    match result {
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("{}: {error:#}", A::command().get_name());
            match error.is::<Finding>() {
                true => ExitCode::from(FOUND_A_FAULT),
                false => ExitCode::FAILURE,
            }
        }
        _ => ExitCode::SUCCESS,
    }
}
