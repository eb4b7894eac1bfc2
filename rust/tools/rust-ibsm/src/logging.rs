// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Where the log goes.

use crate::settings::Settings;
use anyhow::{Context, Result};
use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

/// It is opened for each line, so that rotating it needs no signal.
struct LogFile(PathBuf);

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        File::options()
            .create(true)
            .append(true)
            .open(&self.0)?
            .write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(settings: &Settings) -> Result<()> {
    let mut builder = env_logger::Builder::new();
    builder.filter_level(match settings.verbose {
        true => log::LevelFilter::Debug,
        false => log::LevelFilter::Info,
    });
    let mut has_time = true;
    // A look at the files or at the subnet leaves no trace in the site's log.
    if let Some(path) = settings
        .log_file
        .as_ref()
        .filter(|_| !settings.check && !settings.plan)
    {
        let mut file = LogFile(path.clone());
        file.write(&[])
            .with_context(|| format!("cannot open {}", path.display()))?;
        builder.target(env_logger::Target::Pipe(Box::new(file)));
    } else if std::env::var_os("JOURNAL_STREAM").is_some() {
        has_time = false;
    }
    // The managers of all ports append to one log.
    let port = settings.choice.supervised.map(|it| format!("{it:#018x}: "));
    let port = port.unwrap_or_default();
    builder.format(move |out, record| {
        let time = has_time.then(|| format!("{} ", out.timestamp_millis()));
        let (time, level) = (time.unwrap_or_default(), record.level());
        let text = record.args().to_string();
        (text.lines()).try_for_each(|line| writeln!(out, "[{time}{level:<5}] {port}{line}"))
    });
    Ok(builder.try_init()?)
}
