// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What differs in `rds.ko` between series of Linux: the core's private fields, and its quirks.
//!
//! `series.h` says which series has which quirk. The code for each is compiled and linted
//! for every series, and is removed as dead where it does not apply.

pub(crate) mod fields;
mod held;

pub(crate) use held::HeldMessages;

use fields::hdr;
use os::bindings;

/// The core may still be running, or be about to run, an info function that was deregistered.
const INFO_OUTLASTS_DEREGISTER: bool = bindings::RUST_IB_QUIRK_INFO_OUTLASTS_DEREGISTER != 0;

/// The core takes a message between ports 0 and 1 for the handshake of multipath TCP, whatever the
/// transport. It then warns, and uses as many paths as the peer says, though there is only one.
const PROBE_STARTS_MULTIPATH: bool = bindings::RUST_IB_QUIRK_PROBE_STARTS_MULTIPATH != 0;

/// Sleeps until nothing runs the info functions that have been deregistered.
pub(crate) fn wait_for_info_calls() {
    if INFO_OUTLASTS_DEREGISTER {
        // Ours never sleep, and nor does the core between finding one and calling it.
        os::rcu::synchronize_tasks();
    }
}

/// Makes the header of a received message fit to be given to the core. Any context.
#[inline]
pub(crate) fn screen(header: &mut bindings::rds_header) {
    const PROBE: u16 = (bindings::RDS_FLAG_PROBE_PORT as u16).to_be();

    // SAFETY: Both fields are behind the reference.
    unsafe {
        let (from, to) = (hdr::h_sport(header), hdr::h_dport(header));
        if PROBE_STARTS_MULTIPATH && matches!((*from, *to), (PROBE, 0) | (0, PROBE)) {
            // No socket has that port, so the core drops it.
            (*from, *to) = (PROBE, PROBE);
        }
    }
}
