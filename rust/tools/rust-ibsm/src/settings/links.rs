// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The options for the speeds and widths of links.

use clap::Args;

#[derive(Args, Clone)]
#[command(next_help_heading = "Links")]
pub struct LinkOptions {
    /// The speeds to enable: the sum of 1 for SDR, 2 for DDR and 4 for QDR, 15 for all, or 0 to
    /// leave them [default: 15, on ports that are not in service]
    #[arg(long, value_name = "MASK", value_parser = one_of(7, &[15]))]
    pub force_link_speed: Option<u8>,
    /// The same with 1 for FDR, 2 for EDR and 4 for HDR, 30 for none and 31 for all
    /// [default: 31, on ports that are not in service]
    #[arg(long, value_name = "MASK", value_parser = one_of(7, &[30, 31]))]
    pub force_link_speed_ext: Option<u8>,
    /// The same with 1 for 1x, 2 for 4x, 4 for 8x, 8 for 12x and 16 for 2x, and 255 for all
    /// [default: 255, on ports that are not in service]
    #[arg(long, value_name = "MASK", value_parser = one_of(31, &[255]))]
    pub force_link_width: Option<u8>,
    /// 1 enables FDR10, 2 disables it, and 0 does not ask ports about it
    /// [default: 1, on ports that are not in service]
    #[arg(long, value_name = "N", value_parser = one_of(2, &[]))]
    pub fdr10: Option<u8>,
}

/// A number up to `most`, or one of `others`.
fn one_of(most: u8, others: &'static [u8]) -> impl Fn(&str) -> Result<u8, String> + Clone {
    move |text| match cli::number(text)? {
        value if value <= most || others.contains(&value) => Ok(value),
        _ => {
            let others = String::from_iter(others.iter().map(|it| format!(", or {it}")));
            Err(format!("expected 0 to {most}{others}"))
        }
    }
}
