// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The nominal rate of a link in Mb/s, which is its lanes times the speed of one.

/// 4x SDR, as in ibsim.
pub const DEFAULT_RATE: u32 = 10_000;

const LANE_SPEEDS: [(&str, u32); 9] = [
    ("SDR", 2_500),
    ("DDR", 5_000),
    ("QDR", 10_000),
    ("FDR10", 10_000),
    ("FDR", 14_000),
    ("EDR", 25_000),
    ("HDR", 50_000),
    ("NDR", 100_000),
    ("XDR", 200_000),
];

/// `ibnetdiscover` prints a word such as `4xQDR` after the LID of the far end.
pub fn in_comment(comment: &str) -> Option<u32> {
    let words = Vec::from_iter(comment.rsplit('"').next()?.split_whitespace());
    let word = words.windows(3).rfind(|it| it[0] == "lid")?[2];
    let (lanes, name) = word.split_once(['x', 'X'])?;
    let speed = LANE_SPEEDS
        .iter()
        .find(|it| it.0.eq_ignore_ascii_case(name));
    Some(u32::from(lanes.parse().unwrap_or(0u8)) * speed.map_or(0, |it| it.1))
}

/// ibsim's masks of what a port has enabled, with the bits of PortInfo.
#[derive(Clone, Copy)]
pub struct Options {
    width: u8,
    speed: u8,
    extended_speed: u8,
}

impl Options {
    pub const DEFAULT: Self = Self {
        width: 2,
        speed: 1,
        extended_speed: 0,
    };

    pub fn named(&mut self, name: &str) -> Option<&mut u8> {
        match name {
            "w" => Some(&mut self.width),
            "s" => Some(&mut self.speed),
            "e" => Some(&mut self.extended_speed),
            _ => None,
        }
    }

    pub fn rate(self) -> u32 {
        let best = |mask: u8, by_bit: &[u32]| {
            let enabled = (0..).zip(by_bit).filter(|(bit, _)| (mask >> bit) & 1 != 0);
            enabled.map(|it| *it.1).max()
        };
        let speed = best(self.extended_speed, &[14_000, 25_000, 50_000, 100_000])
            .or(best(self.speed, &[2_500, 5_000, 10_000]));
        // ibsim takes `s=0` for QDR.
        best(self.width, &[1, 4, 8, 12, 2]).unwrap_or(0) * speed.unwrap_or(10_000)
    }
}
