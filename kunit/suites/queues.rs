// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Who owns which buffer, on two real queue pairs that the connection manager has joined.

use core::net::{IpAddr, Ipv4Addr};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{delay::fsleep, Delta},
};
use os::net::Namespace;
use os::{loan::Loan, net::Address, pages::PageBuffer};
use rdma::{
    cm::{self, BoundPort, ConnParam, ConnectRequest, Event, Handshake, Id, Listener},
    cq::{self, Next, Poller},
    device::{self, Device},
    gid::LocalGid,
    pd::ProtectionDomain,
    qp::{QpCap, QueuePair, ReceiveQueue, SendFlags, SendQueue, WcError},
    ChunkSize, Growth,
};

/// The first guest's address.
const HERE: Address = Address {
    ip: IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    scope: 0,
};
const PORT: u16 = 18000;
const CHUNK: ChunkSize = ChunkSize {
    bytes: 32768,
    tries_hard: true,
};
const RING: usize = 3;
const RELIABILITY: ConnParam = ConnParam {
    retry_count: 7,
    rnr_retry_count: 7,
    min_rnr_timer: cm::RnrTimer::MICROS_320,
    packet_lifetime: None,
};

struct Queues {
    pair: Arc<QueuePair>,
    send: SendQueue<PageBuffer>,
    receive: ReceiveQueue,
}

/// What the callbacks share with the test.
#[derive(Default)]
struct Bench {
    domain: Option<Arc<ProtectionDomain>>,
    /// The initiator's, and the acceptor's.
    queues: [Option<Queues>; 2],
    buffer_size: usize,
    accepted: Option<Id>,
    established: bool,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Bench>>);

impl Bench {
    fn device(&self) -> Result<Loan<Device>> {
        Ok(self.domain.as_ref().ok_or(ENODEV)?.device().clone())
    }

    fn offer(&mut self, side: usize, handshake: &mut Handshake<'_>) -> Result<&QueuePair> {
        let shape = QpCap {
            max_send_wr: RING,
            max_recv_wr: RING,
            max_send_sge: 1,
        };
        let domain = self.domain.as_ref().ok_or(ENODEV)?;
        let (pair, send, receive) = QueuePair::create(domain, shape, |plan| plan.create())?;
        let exactly = |count| Growth {
            initial: count,
            most: count,
            chunk: CHUNK,
        };
        let queues = Queues {
            pair,
            send: SendQueue::new(send, exactly(2))?,
            receive: ReceiveQueue::new(receive, self.buffer_size, exactly(RING))?,
        };
        let queues = self.queues[side].insert(queues);
        handshake.prepare(&queues.pair)?;
        queues.receive.refill()?;
        Ok(&queues.pair)
    }

    fn step(&mut self, handshake: &mut Handshake<'_>, event: Event<'_>) -> Result {
        match event {
            Event::AddrResolved => handshake.resolve_route(&self.device()?, 0)?,
            Event::RouteResolved => self
                .offer(0, handshake)
                .and_then(|qp| handshake.connect(qp, &RELIABILITY, &[], None))?,
            Event::ConnectResponse(_) => {
                handshake.establish(&self.queues[0].as_ref().ok_or(EINVAL)?.pair, &RELIABILITY)?
            }
            Event::Established => self.established = true,
            Event::Ended(_) => {}
        }
        Ok(())
    }
}

fn report(result: Result) {
    if let Err(error) = result {
        pr_err!("connecting the test's queues: {error:?}\n");
    }
}

impl device::Client for Shared {
    fn add(&self, device: Loan<Device>) -> Result {
        LocalGid::of(Namespace::initial(), HERE)
            .filter(|gid| gid.is_on(&device))
            .ok_or(ENODEV)?;
        self.0.lock().domain = Some(Arc::new(ProtectionDomain::new(device)?, GFP_KERNEL)?);
        Ok(())
    }

    fn remove(&self, _: &Device) {
        let bench = core::mem::take(&mut *self.0.lock());
        drop(bench);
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
        let adopted = device.and_then(|device| request.adopt(device, self.clone()));
        report(adopted.and_then(|(id, mut handshake)| {
            let mut bench = self.0.lock();
            bench.accepted = Some(id);
            bench
                .offer(1, &mut handshake)
                .and_then(|qp| handshake.accept(qp, &RELIABILITY, &[]))
        }));
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..2500 {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        fsleep(Delta::from_millis(10));
    }
    Err(ETIMEDOUT)
}

/// Two connected queue pairs. Dropping it proves that they hold nothing back from removal.
struct Joined {
    from: Queues,
    to: Queues,
    _id: Id,
    _listener: Listener<Shared>,
    _client: device::Registration,
}

impl Joined {
    fn new(buffer_size: usize) -> Result<Self> {
        let bench = Bench {
            buffer_size,
            ..Default::default()
        };
        let shared = Shared(Arc::pin_init(new_mutex!(bench), GFP_KERNEL)?);
        let client = device::Registration::new(c"rust_ib_test", shared.clone())?;
        let listener =
            BoundPort::reserve(Namespace::initial(), Ipv4Addr::UNSPECIFIED.into(), PORT)?
                .listen(shared.clone())?;
        let device = shared.0.lock().device()?;
        let mut id = Id::new(Namespace::initial(), device, shared.clone())?;
        id.resolve_address(HERE, HERE, PORT)?;
        eventually(|| shared.0.lock().established.then_some(()))?;
        let [from, to] = core::mem::take(&mut shared.0.lock().queues);
        Ok(Self {
            from: from.ok_or(EINVAL)?,
            to: to.ok_or(EINVAL)?,
            _id: id,
            _listener: listener,
            _client: client,
        })
    }

    /// Sends `length` bytes of `fill`, and returns the address of the buffer.
    fn send(&mut self, fill: u8, length: usize, signaled: bool) -> Result<usize> {
        let queue = &mut self.from.send;
        if !queue.open(length, length) {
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
            let bytes = queue.front()?;
            Some(bytes.len() == length && bytes.iter().all(|&byte| byte == fill))
        })?;
        queue.pop();
        queue.refill().map(|()| matches)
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
    fn a_turn_comes_back_only_with_a_completion() -> Result {
        let mut joined = Joined::new(100)?;
        for lap in 0..3 {
            for turn in 0..RING {
                joined.send(lap * 10 + turn as u8, 98 + turn, turn == RING - 1)?;
            }
            for turn in 0..RING {
                assert!(joined.receives(lap * 10 + turn as u8, 98 + turn)?);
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
        joined.send(2, LONG, false)?;
        assert!(joined.from.send.last_is_signaled());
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
        assert!(!queue.open(CHUNK.bytes + 1, usize::MAX));
        assert!(queue.open(1, 100));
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
    fn a_completion_queue_has_one_poller_at_a_time() -> Result {
        let joined = Joined::new(64)?;
        let start = || Poller::start(joined.to.pair.completions().clone(), Idle);
        let first = start()?;
        assert_eq!(start().err(), Some(EBUSY));
        drop(first);
        assert!(start().is_ok());
        Ok(())
    }
}
