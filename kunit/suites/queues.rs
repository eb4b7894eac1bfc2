// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Who owns which buffer, on two real queue pairs that the connection manager has joined.

use super::adapter::{eventually, Adapter, HERE};
use core::net::Ipv4Addr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use os::{loan::Loan, net::Namespace, pages::PageBuffer, span::SharedPiece};
use rdma::{
    cm::{self, BoundPort, ConnParam, ConnectRequest, Event, Handshake, Id, Listener},
    cq::{self, Next, Poller},
    device::Device,
    qp::{QueuePair, ReceiveQueue, SendFlags, SendQueue, WcError},
    ChunkSize, Growth,
};

const PORT: u16 = 18000;
const CHUNK: ChunkSize = ChunkSize {
    bytes: 32768,
    tries_hard: true,
};
const RING: usize = 3;
const PARAM: ConnParam = ConnParam {
    retry_count: 7,
    rnr_retry_count: 7,
    min_rnr_timer: cm::RnrTimer::MICROS_320,
    packet_lifetime: None,
};

struct Queues {
    qp: Arc<QueuePair>,
    send: SendQueue<PageBuffer>,
    receive: ReceiveQueue,
}

/// What the callbacks share with the test.
struct Bench {
    /// The initiator's, and the acceptor's.
    queues: [Option<Queues>; 2],
    buffer_size: usize,
    accepted: Option<Id>,
    established: bool,
    adapter: Adapter,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Bench>>);

impl Bench {
    fn device(&self) -> Loan<Device> {
        self.adapter.domain.device().clone()
    }

    fn prepare(&mut self, side: usize, handshake: &mut Handshake<'_>) -> Result<&QueuePair> {
        let (qp, send, receive) = self.adapter.create_qp(RING)?;
        let exactly = |count| Growth {
            initial: count,
            most: count,
            chunk: CHUNK,
        };
        let queues = Queues {
            qp,
            send: SendQueue::new(send, exactly(2))?,
            receive: ReceiveQueue::new(receive, self.buffer_size, exactly(RING))?,
        };
        let queues = self.queues[side].insert(queues);
        handshake.prepare(&queues.qp)?;
        queues.receive.refill()?;
        Ok(&queues.qp)
    }

    fn step(&mut self, handshake: &mut Handshake<'_>, event: Event<'_>) -> Result {
        match event {
            Event::AddrResolved => handshake.resolve_route(&self.device(), 0)?,
            Event::RouteResolved => self
                .prepare(0, handshake)
                .and_then(|qp| handshake.connect(qp, &PARAM, &[], None))?,
            Event::ConnectResponse(_) => {
                handshake.establish(&self.queues[0].as_ref().ok_or(EINVAL)?.qp, &PARAM)?
            }
            Event::Established => self.established = true,
            Event::Rejected(..) | Event::Ended(_) => {}
        }
        Ok(())
    }
}

fn report(result: Result) {
    if let Err(error) = result {
        pr_err!("connecting the test's queues: {error:?}\n");
    }
}

impl cm::EventHandler for Shared {
    fn event(&self, handshake: &mut Handshake<'_>, event: Event<'_>) {
        report(self.0.lock().step(handshake, event));
    }
}

impl cm::Acceptor for Shared {
    const REJECTION: &'static [u8] = &[];

    fn request(&self, request: ConnectRequest<'_>) {
        let device = self.0.lock().device();
        let adopted = request.adopt(device, self.clone());
        report(adopted.and_then(|(id, mut handshake)| {
            let mut bench = self.0.lock();
            bench.accepted = Some(id);
            bench
                .prepare(1, &mut handshake)
                .and_then(|qp| handshake.accept(qp, &PARAM, &[]))
        }));
    }
}

/// Two connected queue pairs.
pub(super) struct Joined {
    from: Queues,
    to: Queues,
    _id: Id,
    _listener: Listener<Shared>,
    _accepted: Option<Id>,
    _shared: Shared,
}

impl Joined {
    pub(super) fn new(buffer_size: usize) -> Result<Self> {
        let adapter = Adapter::find()?;
        let bench = Bench {
            queues: [None, None],
            buffer_size,
            accepted: None,
            established: false,
            adapter,
        };
        let shared = Shared(Arc::pin_init(new_mutex!(bench), GFP_KERNEL)?);
        let listener =
            BoundPort::reserve(Namespace::initial(), Ipv4Addr::UNSPECIFIED.into(), PORT)?
                .listen(shared.clone())?;
        let device = shared.0.lock().device();
        let mut id = Id::new(Namespace::initial(), device, shared.clone())?;
        id.resolve_address(HERE, HERE, PORT)?;
        eventually(|| shared.0.lock().established.then_some(()))?;
        let [from, to] = core::mem::take(&mut shared.0.lock().queues);
        let accepted = shared.0.lock().accepted.take();
        Ok(Self {
            from: from.ok_or(EINVAL)?,
            to: to.ok_or(EINVAL)?,
            _id: id,
            _listener: listener,
            _accepted: accepted,
            _shared: shared,
        })
    }

    /// Sends `length` bytes of `fill`, and returns the address of the buffer.
    pub(super) fn send(&mut self, fill: u8, length: usize, signaled: bool) -> Result<usize> {
        let queue = &mut self.from.send;
        if !queue.open(length, length)? {
            return Err(EAGAIN);
        }
        let bytes = queue.append(length)?;
        bytes.fill(fill);
        let address = bytes.as_ptr() as usize;
        queue.close(SendFlags {
            signaled,
            ..Default::default()
        })?;
        queue.post().map(|()| address)
    }

    /// Whether the next receive is `length` bytes of `fill`.
    fn receives(&mut self, fill: u8, length: usize) -> Result<bool> {
        let queue = &mut self.to.receive;
        let matches = eventually(|| {
            queue.poll();
            let bytes = queue.front()?.bytes;
            Some(bytes.len() == length && bytes.iter().all(|&byte| byte == fill))
        })?;
        queue.pop();
        queue.refill().map(|()| matches)
    }

    /// Borrows the next receive.
    pub(super) fn borrow(&mut self) -> Result<SharedPiece> {
        let queue = &mut self.to.receive;
        let kept = eventually(|| {
            queue.poll();
            let received = queue.front()?;
            received.ring.lend(received.bytes)
        })?;
        queue.pop();
        queue.refill().map(|()| kept)
    }

    /// Sends a frame that fills a chunk, and borrows it.
    fn lend_a_chunk(&mut self, fill: u8) -> Result<SharedPiece> {
        self.await_send_completions()?;
        self.send(fill, CHUNK.bytes, true)?;
        self.borrow()
    }

    fn await_send_completions(&mut self) -> Result {
        let Queues { send, receive, .. } = &mut self.from;
        eventually(|| {
            receive.poll();
            send.reclaim();
            (send.completed() == send.pushed()).then_some(())
        })
    }
}

struct Idle;

impl cq::CompletionHandler for Idle {
    fn poll(&mut self) -> Next {
        Next::Never
    }
}

#[kunit_tests(rust_ib_queues)]
mod tests {
    use super::*;

    #[test]
    fn a_work_request_comes_back_only_with_a_completion() -> Result {
        let mut joined = Joined::new(100)?;
        for lap in 0..3 {
            for at in 0..RING {
                joined.send(lap * 10 + at as u8, 98 + at, at == RING - 1)?;
            }
            for at in 0..RING {
                assert!(joined.receives(lap * 10 + at as u8, 98 + at)?);
            }
            joined.from.send.reclaim();
            assert_eq!(joined.send(0, 1, false), Err(EAGAIN));
            joined.await_send_completions()?;
        }
        assert!(joined.from.send.can_open());
        Ok(())
    }

    #[test]
    fn memory_comes_back_only_with_a_completion() -> Result {
        const LONG: usize = CHUNK.bytes / 2 + 1;
        let mut joined = Joined::new(LONG)?;
        joined.send(1, LONG, false)?;
        let queue = &mut joined.from.send;
        assert!(queue.open(LONG, LONG)?);
        queue.append(LONG)?.fill(2);
        // It has the last chunk, so it is signaled without asking.
        assert!(queue.close(SendFlags::default())?);
        queue.post()?;
        assert_eq!(joined.send(3, LONG, false), Err(EAGAIN));
        joined.await_send_completions()?;
        joined.send(3, LONG, false)?;
        for fill in 1..=3 {
            assert!(joined.receives(fill, LONG)?);
        }
        Ok(())
    }

    #[test]
    fn frames_share_no_cache_line() -> Result {
        let mut joined = Joined::new(65)?;
        let (first, second) = (joined.send(1, 65, false)?, joined.send(2, 1, false)?);
        assert_eq!([first % 64, second % 64], [0, 0]);
        assert!(first.abs_diff(second) >= 128);
        Ok(())
    }

    #[test]
    fn a_frame_takes_no_more_than_it_was_opened_for() -> Result {
        let mut joined = Joined::new(100)?;
        let queue = &mut joined.from.send;
        assert_eq!(queue.append(1).err(), Some(ENOSPC));
        assert!(!queue.open(CHUNK.bytes + 1, usize::MAX)?);
        assert!(queue.open(1, 100)?);
        queue.append(60)?.fill(2);
        assert_eq!(queue.append(41).err(), Some(ENOSPC));
        queue.append(40)?.fill(2);
        queue.close(SendFlags::default())?;
        queue.post()?;
        assert!(joined.receives(2, 100)?);
        Ok(())
    }

    #[test]
    fn an_overlong_receive_fails_and_shows_nothing() -> Result {
        let mut joined = Joined::new(100)?;
        joined.send(1, 101, false)?;
        let failure: WcError = eventually(|| joined.to.receive.poll().failure)?;
        assert!(failure.is_overlong_receive());
        assert!(joined.to.receive.front().is_none());
        Ok(())
    }

    #[test]
    fn lent_bytes_stay_as_they_are_while_the_queue_goes_on() -> Result {
        let mut joined = Joined::new(100)?;
        joined.send(7, 90, true)?;
        let kept = joined.borrow()?;
        for fill in 0..3 * RING as u8 {
            joined.await_send_completions()?;
            joined.send(fill, 100, true)?;
            assert!(joined.receives(fill, 100)?);
        }
        assert!(kept.bytes() == [7; 90]);
        Ok(())
    }

    #[test]
    fn only_what_was_received_is_lent() -> Result {
        let mut joined = Joined::new(100)?;
        joined.send(7, 90, true)?;
        let queue = &mut joined.to.receive;
        eventually(|| (queue.poll().receives != 0).then_some(()))?;
        let received = queue.front().ok_or(EINVAL)?;
        assert!(received.ring.lend(&[7; 90]).is_none());
        assert!(received.ring.lend(&received.bytes[90..]).is_none());
        assert!(received.ring.lend(&received.bytes[89..]).is_some());
        Ok(())
    }

    #[test]
    fn a_chunk_that_comes_back_is_used_again() -> Result {
        let mut joined = Joined::new(CHUNK.bytes)?;
        for fill in 0..3 * RING as u8 {
            joined.lend_a_chunk(fill)?;
            assert_eq!(joined.to.receive.grown(), CHUNK.bytes);
        }
        joined.to.receive.shrink();
        assert_eq!(joined.to.receive.grown(), 0);
        Ok(())
    }

    #[test]
    fn chunks_that_stay_lent_are_left_to_their_borrowers_and_outlive_the_queue() -> Result {
        let mut joined = Joined::new(CHUNK.bytes)?;
        let mut kept = KVec::new();
        for fill in 0..6 * RING as u8 {
            kept.push(joined.lend_a_chunk(fill)?, GFP_KERNEL)?;
        }
        assert!(joined.to.receive.grown() <= 4 * RING * CHUNK.bytes);
        drop(joined);
        for (fill, piece) in (0..).zip(&kept) {
            assert_eq!(piece.bytes().len(), CHUNK.bytes);
            assert!(piece.bytes().iter().all(|&byte| byte == fill));
        }
        Ok(())
    }

    #[test]
    fn a_completion_queue_has_one_poller_at_a_time() -> Result {
        let joined = Joined::new(64)?;
        let start = || Poller::start(joined.to.qp.completions().clone(), Idle);
        let first = start()?;
        assert_eq!(start().err(), Some(EBUSY));
        drop(first);
        assert!(start().is_ok());
        Ok(())
    }
}
