// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options that choose the local port.

use clap::Args;

#[derive(Args, Clone)]
pub struct PortChoice {
    /// The local adapter
    #[arg(short = 'C', long, help_heading = "Port")]
    pub device: Option<String>,
    /// Its port [default: the first that is active, or has a link]
    #[arg(short = 'P', long, help_heading = "Port")]
    pub port: Option<u8>,
    /// Stop unless the port has this GUID
    #[arg(long, value_parser = guid, help_heading = "Port")]
    pub guid: Option<u64>,
}

fn guid(text: &str) -> Result<u64, String> {
    match cli::number(text)? {
        0 => Err("0 is no port's GUID".into()),
        guid => Ok(guid),
    }
}
