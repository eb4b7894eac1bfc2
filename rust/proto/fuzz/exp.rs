// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A process's request to size a receive queue, on an adapter with any limits.

#![no_main]

use proto::exp::{
    abi::{DeviceAttributes, Name, SizeReceive},
    sizing::{grant, Receives},
};
use zerocopy::{FromBytes, FromZeros};

libfuzzer_sys::fuzz_target!(|input: (u32, u32, &[u8])| {
    let mut device = DeviceAttributes::new_zeroed();
    (device.base.max_recv_sge, device.inline_recv_sz) = (input.0.max(1), input.1);
    let Ok((request, _)) = SizeReceive::read_from_prefix(input.2) else {
        return;
    };
    if let Some(name) = request.device.bytes() {
        assert_eq!(Name::new(name).unwrap().bytes(), Some(name));
    }
    let wanted = Receives {
        sges: request.max_recv_sge,
        inline: request.max_inl_recv,
    };
    if let Ok(granted) = grant(wanted, true, &device) {
        assert!((wanted.sges..=device.base.max_recv_sge).contains(&granted.sges));
        let least = wanted.inline.min(device.inline_recv_sz);
        assert!((least..=device.inline_recv_sz).contains(&granted.inline));
    }
});
