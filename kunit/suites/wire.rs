// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The wire formats against the kernel's own definitions.

use kernel::prelude::*;
use proto::rds::{
    header::Header,
    reassembly::{Reassembler, Unread},
};

static_assert!(proto::rds::header::HEADER_SIZE == rds::HEADER_SIZE);
static_assert!(proto::rds::CONGESTION_MAP_SIZE == rds::CONGESTION_MAP_SIZE);

#[kunit_tests(rust_ib_wire)]
mod tests {
    use super::*;

    /// The host's tests cannot show this: only here does an overflow or a misaligned read stop
    /// the machine.
    #[test]
    fn extreme_headers_are_refused_at_any_alignment() {
        let mut bytes = [0xff; 64];
        let sealed = Header::from_bytes([0xff; 48]).sealed();
        for start in 0..8 {
            bytes[start..][..48].copy_from_slice(&sealed);
            let frame = Unread {
                pages: &[],
                records: &bytes[start..],
            };
            assert!(Reassembler::default().inspect(frame, u64::MAX).is_err());
            assert!(Header::from_bytes(sealed).checksum_holds());
        }
    }
}
