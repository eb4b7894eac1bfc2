// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One-sided operations between the kernel's own pages, on two queue pairs of one port.

use super::{
    adapter::{eventually, Adapter},
    example,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Delta,
};
use os::pages::PageBuffer;
use rdma::{
    event::QueueEvent,
    mr::{Access, Batch, Mr, RegisteredMr, Registrar},
    qp::{Opcode, QueuePair, RdmaWr, ReceiveQueue, SendQueue, WcError},
    Growth,
};

/// More pages than the send queue has work requests.
const LENGTH: usize = 3 * PAGE_SIZE + 100;
const QUEUE_LENGTH: usize = 2;

/// Long enough for any adapter that works.
const GRACE: Delta = Delta::from_secs(20);

struct Loopback {
    send: SendQueue<PageBuffer>,
    completions: ReceiveQueue,
    responder: Arc<QueuePair>,
    registrar: Registrar,
    adapter: Adapter,
}

impl Loopback {
    fn new() -> Result<Self> {
        let adapter = Adapter::find()?;
        let (qp, send, receive) = adapter.create_qp(QUEUE_LENGTH)?;
        let (responder, ..) = adapter.create_qp(1)?;
        qp.connect_loopback(&responder, &adapter.gid)?;
        responder.connect_loopback(&qp, &adapter.gid)?;
        Ok(Self {
            send: SendQueue::new(send, Growth::default())?,
            completions: ReceiveQueue::new(receive, 1, Growth::default())?,
            responder,
            registrar: Registrar::new(&adapter.domain, &adapter.gid, |attr| attr.create())?,
            adapter,
        })
    }

    fn register(&self, bytes: &[u8], access: Access) -> Result<RegisteredMr<PageBuffer>> {
        let mr = Mr::new(&self.adapter.domain, bytes.len().div_ceil(PAGE_SIZE))?;
        self.registrar
            .register(mr, buffer(bytes)?, access)
            .map_err(|(error, _)| error)
    }

    fn start(&mut self, opcode: Opcode, rkey: u32, remote_addr: u64, bytes: &[u8]) -> Result {
        let wr = RdmaWr {
            opcode,
            rkey,
            remote_addr,
        };
        self.send
            .start(wr, buffer(bytes)?)
            .map_err(|(error, _)| error)?;
        self.send.feed()?;
        self.send.post()
    }

    /// The local pages once the operation has succeeded, or its error.
    fn finish(&mut self) -> Result<Result<PageBuffer, WcError>> {
        eventually(|| {
            if let Some(error) = self.completions.poll().failure {
                return Some(Ok(Err(error)));
            }
            self.send.reclaim();
            match self.send.feed().and_then(|()| self.send.post()) {
                Ok(()) => self.send.take_finished().map(|pages| Ok(Ok(pages))),
                Err(error) => Some(Err(error)),
            }
        })?
    }

    fn is_refused(&mut self) -> Result<bool> {
        let error = self
            .finish()?
            .err()
            .filter(|error| error.is_remote_access());
        Ok(error.is_some_and(|error| self.send.failed_operation(error).is_some()))
    }

    fn succeed(&mut self) -> Result<PageBuffer> {
        self.finish()?.map_err(|_| EIO)
    }
}

fn buffer(bytes: &[u8]) -> Result<PageBuffer> {
    let buffer = PageBuffer::new(bytes.len())?;
    buffer.write(0, bytes).map(|()| buffer)
}

/// Bytes whose period is prime, so that a misplaced page shows.
fn pattern(period: usize) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::from_elem(0, LENGTH, GFP_KERNEL)?;
    bytes
        .iter_mut()
        .enumerate()
        .for_each(|(at, byte)| *byte = (at % period) as u8);
    Ok(bytes)
}

fn holds(pages: &PageBuffer, offset: usize, expected: &[u8]) -> Result<bool> {
    let mut found = KVVec::from_elem(0, expected.len(), GFP_KERNEL)?;
    pages.read(offset, &mut found)?;
    Ok(found[..] == *expected)
}

#[kunit_tests(rust_ib_verbs)]
mod tests {
    use super::*;

    #[test]
    fn the_example_copies() -> Result {
        let (adapter, mut copy) = (Adapter::find()?, [0; 5]);
        example::copy(&adapter.domain, &adapter.gid, b"hello", &mut copy)?;
        assert_eq!(&copy, b"hello");
        Ok(())
    }

    #[test]
    fn a_page_buffer_ends_where_it_was_asked_to() -> Result {
        let pages = PageBuffer::new(PAGE_SIZE + 2)?;
        pages.write(PAGE_SIZE - 1, &[1, 2, 3])?;
        assert!(holds(&pages, PAGE_SIZE - 2, &[0, 1, 2, 3])?);
        assert_eq!(pages.write(PAGE_SIZE, &[0; 3]), Err(EINVAL));
        assert_eq!(pages.read(usize::MAX, &mut [0; 2]), Err(EINVAL));
        assert_eq!(PageBuffer::new(0).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn a_read_and_a_write_move_more_than_the_queue_holds() -> Result {
        let (mut qps, old, new) = (Loopback::new()?, pattern(251)?, pattern(241)?);
        let target = qps.register(&old, Access::ReadWrite)?;
        qps.start(Opcode::Read, target.mr().key(), 0, &new)?;
        assert!(holds(&qps.succeed()?, 0, &old)?);

        qps.start(Opcode::Write, target.mr().key(), 7, &new[7..])?;
        qps.succeed()?;
        target.sync(false);
        assert!(holds(target.pages(), 0, &old[..7])? && holds(target.pages(), 7, &new[7..])?);
        Ok(())
    }

    /// Behind bounce buffers an MR is not granted atomics.
    #[test]
    fn atomics_return_the_old_word_where_they_are_granted() -> Result {
        let mut qps = Loopback::new()?;
        let target = qps.register(&40u64.to_ne_bytes(), Access::All)?;
        let add = Opcode::FetchAdd {
            add: 2,
            add_mask: 0,
        };
        qps.start(add, target.mr().key(), 0, &[0; 8])?;
        if target.access() != Access::All {
            assert!(qps.is_refused()?);
            return Ok(());
        }
        assert!(holds(&qps.succeed()?, 0, &40u64.to_ne_bytes())?);
        for (compare, old) in [(41, 42u64), (42, 42), (42, 7)] {
            let swap = Opcode::CompareSwap {
                compare,
                compare_mask: u64::MAX,
                swap: 7,
                swap_mask: u64::MAX,
            };
            qps.start(swap, target.mr().key(), 0, &[0; 8])?;
            assert!(holds(&qps.succeed()?, 0, &old.to_ne_bytes())?);
        }
        Ok(())
    }

    #[test]
    fn a_write_to_an_mr_for_reading_fails_both_ends() -> Result {
        let mut qps = Loopback::new()?;
        let target = qps.register(b"kept", Access::Read)?;
        let heard = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let counted = heard.clone();
        qps.responder.on_event(move |event| {
            counted.add(u32::from(event == QueueEvent::QpAccessError), Relaxed)
        })?;
        qps.start(Opcode::Write, target.mr().key(), 0, b"lost")?;
        assert!(qps.is_refused()?);
        eventually(|| (heard.load(Relaxed) != 0).then_some(()))?;
        target.sync(false);
        assert!(holds(target.pages(), 0, b"kept")?);
        Ok(())
    }

    #[test]
    fn invalidating_gives_the_pages_back_and_ends_access() -> Result {
        let mut qps = Loopback::new()?;
        let target = qps.register(b"mine", Access::Read)?;
        let (key, mut batch) = (target.mr().key(), Batch::new()?);
        batch.push_with(|| Some((target, ())));
        qps.registrar.invalidate(&mut batch)?;
        let (_mr, pages) = batch.pop().and_then(|(parts, ())| parts).ok_or(EIO)?;
        assert!(holds(&pages, 0, b"mine")?);
        qps.start(Opcode::Read, key, 0, &[0; 4])?;
        assert!(qps.is_refused()?);
        Ok(())
    }

    #[test]
    fn a_registration_invalidates_a_full_batch_on_its_way() -> Result {
        let (mut qps, mut batch) = (Loopback::new()?, Batch::new()?);
        let (mut count, mut old_key) = (0, 0);
        while batch.push_with(|| {
            let old = qps.register(b"old", Access::Read).ok();
            old_key = old.as_ref().map_or(0, |old| old.mr().key());
            old.map(|old| (old, count))
        }) {
            assert!(old_key != 0);
            count += 1;
        }
        let (mr, pages) = (Mr::new(&qps.adapter.domain, 1)?, buffer(b"new")?);
        let new = qps
            .registrar
            .register_after(Some(&mut batch), mr, pages, Access::Read)
            .map_err(|(error, _)| error)?;
        qps.start(Opcode::Read, new.mr().key(), 0, &[0; 3])?;
        assert!(holds(&qps.succeed()?, 0, b"new")?);
        qps.start(Opcode::Read, old_key, 0, &[0; 3])?;
        assert!(qps.is_refused()?);
        for tag in (0..count).rev() {
            assert!(matches!(batch.pop(), Some((Some(_), found)) if found == tag));
        }
        Ok(())
    }

    #[test]
    fn a_batch_frees_what_joined_it_after_the_invalidation() -> Result {
        let (mut qps, mut batch) = (Loopback::new()?, Batch::new()?);
        let early = qps.register(b"early", Access::Read)?;
        let late = qps.register(b"late", Access::Read)?;
        let late_key = late.mr().key();
        batch.push_with(|| Some((early, ())));
        qps.registrar.invalidate(&mut batch)?;
        batch.push_with(|| Some((late, ())));
        assert!(matches!(batch.pop(), Some((None, ()))));
        assert!(matches!(batch.pop(), Some((Some(_), ()))));
        qps.start(Opcode::Read, late_key, 0, &[0; 4])?;
        assert!(qps.is_refused()?);
        Ok(())
    }

    #[test]
    fn a_drain_finds_the_refusal_that_nothing_has_polled() -> Result {
        let mut qps = Loopback::new()?;
        let target = qps.register(b"four", Access::Read)?;
        // The two fill the queue, so the marker must wait for room.
        qps.start(Opcode::Read, target.mr().key(), 0, &[1; 5])?;
        qps.start(Opcode::Read, target.mr().key(), 0, &[2; 4])?;
        let error = qps.send.drain(GRACE)?.ok_or(EIO)?;
        assert!(error.is_remote_access());
        assert!(holds(
            qps.send.failed_operation(error).ok_or(EIO)?,
            4,
            &[1]
        )?);
        let left = qps.completions.poll();
        assert!(left.drained && left.failure.is_none());
        Ok(())
    }

    #[test]
    fn a_drain_leaves_a_sound_qp_in_the_error_state() -> Result {
        let adapter = Adapter::find()?;

        let (qp, send, receive) = adapter.create_qp(1)?;
        qp.connect_loopback(&qp, &adapter.gid)?;
        let one = Growth {
            initial: 1,
            most: 1,
            ..Default::default()
        };
        let mut receives = ReceiveQueue::new(receive, 64, one)?;
        assert_eq!(
            SendQueue::<PageBuffer>::new(send, Growth::default())?.drain(GRACE),
            Ok(None)
        );
        receives.refill()?;
        assert!(eventually(|| receives.poll().failure)?.is_flush());
        Ok(())
    }
}
