// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The extension verbs' rounding and clamping at their edges, where an overflow stops the machine.

use kernel::prelude::*;
use proto::exp::{
    abi::{valid, BaseAttributes, DeviceAttributes},
    capabilities::{describe, CoreCapabilities},
    sizing::{grant, Receives},
};

fn adapter(max_rq_sg: u32, max_recv_sge: u32) -> DeviceAttributes {
    let base = BaseAttributes {
        max_recv_sge,
        ..Default::default()
    };
    let core = CoreCapabilities {
        max_rq_sg,
        doorbell_pages: 129,
        reserved_pages: 128,
    };
    describe(base, core)
}

/// The SGEs and the inline size, as wanted and as granted.
fn granted(device: &DeviceAttributes, sges: u32, inline: u32) -> Option<(u32, u32)> {
    let granted = grant(Receives { sges, inline }, true, device).ok()?;
    Some((granted.sges, granted.inline))
}

#[kunit_tests(rust_ib_exp)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_fits_the_descriptor_gets_all_of_it() {
        let device = adapter(32, 32);
        assert_eq!(granted(&device, 0, 1), Some((1, 16)));
        assert_eq!(granted(&device, 1, 16), Some((1, 16)));
        assert_eq!(granted(&device, 3, 64), Some((3, 64)));
        assert_eq!(granted(&device, 4, 20), Some((4, 64)));
        assert_eq!(granted(&device, 32, 1), Some((32, 512)));
    }

    #[test]
    fn a_longer_request_rounds_the_descriptor_up() {
        let device = adapter(32, 32);
        assert_eq!(granted(&device, 1, 17), Some((2, 32)));
        assert_eq!(granted(&device, 3, 65), Some((8, 128)));
        assert_eq!(granted(&device, 1, 100), Some((8, 128)));
        assert_eq!(granted(&device, 1, 256), Some((16, 256)));
        assert_eq!(granted(&device, 1, 257), Some((32, 512)));
    }

    #[test]
    fn the_size_is_clamped_but_the_sges_are_refused() {
        let device = adapter(32, 32);
        for inline in [512, 513, 1 << 31, u32::MAX] {
            assert_eq!(granted(&device, 1, inline), Some((32, 512)));
        }
        assert_eq!(granted(&device, 33, 0), None);
        assert_eq!(granted(&device, u32::MAX, u32::MAX), None);
    }

    #[test]
    fn odd_limits_are_never_exceeded() {
        assert_eq!(granted(&adapter(30, 30), 1, 480), Some((30, 480)));
        assert_eq!(granted(&adapter(30, 30), 17, 1), Some((17, 480)));
        assert_eq!(granted(&adapter(32, 14), 1, 512), Some((14, 512)));
        assert_eq!(granted(&adapter(0, 0), 0, 1), Some((1, 0)));
        let widest = adapter(u32::MAX, u32::MAX);
        assert_eq!(granted(&widest, u32::MAX, 1), Some((u32::MAX, u32::MAX)));
    }

    #[test]
    fn no_request_or_no_receive_queue_gets_none() {
        let device = adapter(32, 32);
        assert_eq!(granted(&device, 3, 0), Some((3, 0)));
        let (sges, inline) = (99, 100);
        let shared = grant(Receives { sges, inline }, false, &device);
        assert_eq!(shared, Ok(Receives { sges, inline: 0 }));
    }

    #[test]
    fn a_bare_adapter_is_promised_nothing_that_it_lacks() {
        let device = adapter(32, 32);
        let always = valid::CAP_FLAGS2 | valid::INLINE_RECV_SZ | valid::MAX_DEVICE_CTX;
        assert_eq!(device.exp_comp_mask, always);
        assert_eq!((device.device_cap_flags2, device.max_device_ctx), (0, 0));
    }
}
