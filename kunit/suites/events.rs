// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Events that a working adapter does not raise on request, passed in as its driver would.

#[path = "adapter.rs"]
mod adapter;

use crate::event::{DeviceEvent, EventWatch, QueueEvent};
use adapter::{eventually, Adapter};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use os::bindings;

#[kunit_tests(rust_ib_events)]
mod tests {
    use super::*;

    #[test]
    fn a_port_event_reaches_each_watch_until_it_is_dropped() -> Result {
        let adapter = Adapter::find()?;
        let device = adapter.domain.device();
        let port = adapter.gid.place_on(device).ok_or(ENODEV)?.port();
        let watch = || -> Result<_> {
            let count = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
            let counted = count.clone();
            let note = move |event| {
                counted.add(u32::from(event == DeviceEvent::PkeyChange(port)), Relaxed)
            };
            Ok((EventWatch::new(device, note)?, count))
        };
        let ((dropped, missed), (_kept, heard)) = (watch()?, watch()?);
        drop(dropped);
        let before = missed.load(Relaxed);

        // Other users read the table again, and find it unchanged.
        let mut event = bindings::ib_event {
            device: device.as_raw(),
            event: bindings::IB_EVENT_PKEY_CHANGE,
            ..Default::default()
        };
        event.element.port_num = port;
        // SAFETY: The device is lent and has this port, and the event is copied.
        unsafe { bindings::ib_dispatch_event(&event) };
        eventually(|| (heard.load(Relaxed) != 0).then_some(()))?;
        assert_eq!(missed.load(Relaxed), before);
        Ok(())
    }

    #[test]
    fn a_qp_hears_of_an_error_of_its_completion_queue() -> Result {
        let adapter = Adapter::find()?;
        let (qp, ..) = adapter.create_qp(1)?;
        let errors = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let counted = errors.clone();
        qp.on_event(move |event| counted.add(u32::from(event == QueueEvent::CqError), Relaxed))?;
        assert_eq!(qp.on_event(|_| ()), Err(EBUSY));

        let cq = qp.completions().as_raw();
        let mut event = bindings::ib_event {
            device: qp.device().as_raw(),
            event: bindings::IB_EVENT_CQ_ERR,
            ..Default::default()
        };
        event.element.cq = cq;
        // SAFETY: The queue is valid, and its handler gets the context that it was made with.
        unsafe { (*cq).event_handler.ok_or(EINVAL)?(&mut event, (*cq).cq_context) };
        assert_eq!(errors.load(Relaxed), 1);
        Ok(())
    }
}
