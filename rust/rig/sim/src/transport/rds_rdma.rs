// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A peer with the behaviour of `rds_rdma`, after `rdma_transport.c`, `ib_cm.c`, `ib_send.c` and
//! `ib_recv.c` in `net/rds`. It shares only the header's layout with `proto`, and starts no
//! operations.

use crate::clock::Work;
use crate::model::cm::{ConnParam, Event, Id};
use crate::model::message::{self, Message, Outgoing};
use crate::model::qp::{Arm, Opcode, Qp, SendWr, Wc};
use crate::model::rds_ko::{Connection, Transport};
use proto::rds::connection::{Message as _, State};
use proto::rds::header::{
    Header, FLAG_ACK_REQUIRED, FLAG_CONGESTION_MAP, FLAG_RETRANSMITTED, HEADER_SIZE,
};
use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::{Rc, Weak};

/// `RDS_FRAG_SIZE`
const FRAGMENT: usize = 4096;
/// `RDS_IB_DEFAULT_RETRY_COUNT`
const RETRY_COUNT: u8 = 1;
/// `RDS_IB_ACK_WR_ID`
const ACK_WR_ID: u64 = u64::MAX;

/// What `rds_ib_conn_path_shutdown` clears.
#[derive(Default)]
struct Link {
    id: Option<Rc<Id>>,
    qp: Option<Rc<Qp>>,
    posted: u64,
    completed: u64,
    ack_next: u64,
    is_ack_requested: bool,
    is_ack_in_flight: bool,
    incoming: Option<(Header, Vec<u8>)>,
}

pub struct Peer {
    connection: Rc<Connection>,
    link: RefCell<Link>,
    tasklet: Work,
}

impl Link {
    fn post(&self, wr_id: u64, frame: Vec<u8>, signaled: bool, solicited: bool) {
        let frame = frame.into();
        self.qp
            .as_ref()
            .expect("it is connected")
            .post_send(SendWr {
                wr_id,
                signaled,
                opcode: Opcode::Send {
                    frame,
                    immediate: 0,
                    solicited,
                },
            });
    }
}

impl Peer {
    pub fn new(connection: &Rc<Connection>) -> Rc<Self> {
        Rc::new(Self {
            connection: connection.clone(),
            link: RefCell::default(),
            tasklet: Work::default(),
        })
    }

    fn adopt(self: &Rc<Self>, id: &Rc<Id>) {
        let this = Rc::downgrade(self);
        id.set_handler(move |event| this.upgrade().expect("it owns the id").cm_event(event));
        self.link.borrow_mut().id = Some(id.clone());
    }

    /// `rds_ib_setup_qp` and `rds_ib_cm_fill_conn_param`
    fn set_up(self: &Rc<Self>, version: [u8; 2]) -> (Rc<Qp>, ConnParam) {
        let (machine, ends) = (&self.connection.machine, self.connection.ends);
        let this = Rc::downgrade(self);
        let interrupt = move || {
            if let Some(this) = Weak::upgrade(&this) {
                Work::queue(
                    this.connection.clock(),
                    0,
                    &this,
                    |it| &it.tasklet,
                    Self::poll,
                );
            }
        };
        let qp = Qp::new(&machine.cm.fabric, machine.port, interrupt);
        qp.arm(Arm::Solicited);
        self.link.borrow_mut().qp = Some(qp.clone());
        let (IpAddr::V4(local), IpAddr::V4(remote)) = (ends.local, ends.remote) else {
            unreachable!("runs use IPv4");
        };
        let [major, minor] = version;
        let mut private_data = [local.octets(), remote.octets(), [major, minor, 0, 3]].concat();
        private_data.resize(32, 0);
        let ours = ConnParam {
            private_data,
            qp: Rc::downgrade(&qp),
            retry_count: RETRY_COUNT,
        };
        (qp, ours)
    }

    /// `rds_ib_cm_handle_connect`. While it is connecting, it rejects and waits.
    pub fn request(self: &Rc<Self>, id: Rc<Id>, theirs: ConnParam) {
        if !self.connection.begin_accepting() {
            if self.connection.state() == State::Up {
                self.connection.reset();
            }
            return id.reject();
        }
        self.adopt(&id);
        let (qp, ours) = self.set_up([theirs.private_data[8], theirs.private_data[9]]);
        qp.connect(theirs.qp, theirs.retry_count);
        id.accept(ours);
    }

    /// `rds_rdma_cm_event_handler_cmn`
    fn cm_event(self: &Rc<Self>, event: Event) {
        if self.connection.state() == State::Closing {
            return;
        }
        let id = self.link.borrow().id.clone().expect("the event is its");
        match event {
            Event::AddrResolved => return id.resolve_route(),
            Event::RouteResolved => return id.connect(self.set_up([3, 1]).1),
            Event::ConnectResponse(theirs) => {
                self.qp().connect(theirs.qp, RETRY_COUNT);
                id.confirm();
            }
            Event::Established => {}
            Event::Rejected(_) | Event::Disconnected | Event::TimedOut => {
                return self.connection.reset();
            }
        }
        // `rds_ib_cm_connect_complete` posts the first receives.
        self.connection.trace(format_args!("up"));
        let count = self.connection.machine.settings.max_recv_wr;
        self.qp().post_recv(count, HEADER_SIZE + FRAGMENT);
        self.connection.connect_complete();
    }

    fn qp(&self) -> Rc<Qp> {
        self.link.borrow().qp.clone().expect("it has been set up")
    }

    /// `rds_ib_tasklet_fn_send` and `rds_ib_tasklet_fn_recv`
    fn poll(self: &Rc<Self>) {
        let qp = self.qp();
        while let Some(completion) = qp.poll() {
            match completion {
                Wc::Send(ACK_WR_ID) => self.link.borrow_mut().is_ack_in_flight = false,
                Wc::Send(wr_id) => {
                    self.link.borrow_mut().completed = wr_id + 1;
                    self.connection.queue_send(0);
                }
                Wc::Recv(frame, _) => {
                    self.receive(&frame);
                    qp.post_recv(1, HEADER_SIZE + FRAGMENT);
                }
                Wc::Error(error) => {
                    self.connection.trace(format_args!("reset: {error:?}"));
                    return self.connection.reset();
                }
            }
        }
        // `rds_ib_attempt_ack`
        let link = &mut *self.link.borrow_mut();
        if link.is_ack_requested && !link.is_ack_in_flight {
            (link.is_ack_requested, link.is_ack_in_flight) = (false, true);
            let mut header = Header::ack_only();
            header.ack = link.ack_next.into();
            link.post(ACK_WR_ID, header.sealed().into(), true, true);
        }
        qp.arm(Arm::Solicited);
    }

    /// `rds_ib_process_recv`
    fn receive(&self, frame: &[u8]) {
        let (header, data) = frame.split_first_chunk().expect("a frame has a header");
        let header = Header::from_bytes(*header);
        let clock = self.connection.clock();
        clock.require(
            header.checksum_holds(),
            format_args!("rds_rdma got a bad checksum"),
        );
        self.connection.drop_acked(header.ack.get());
        if header.source_port == 0 && header.destination_port == 0 && data.is_empty() {
            return;
        }
        let mut link = self.link.borrow_mut();
        let (first, bytes) = link.incoming.get_or_insert((header, Vec::new()));
        let expected = FRAGMENT.min(first.length.get() as usize - bytes.len());
        let fits = first.sequence == header.sequence && data.len() == expected;
        clock.require(fits, format_args!("rds_rdma got a bad fragment"));
        bytes.extend_from_slice(data);
        let is_whole = |(first, bytes): &mut (Header, Vec<u8>)| first.length == bytes.len() as u32;
        let Some((first, bytes)) = link.incoming.take_if(is_whole) else {
            return;
        };
        link.is_ack_requested |= header.has(FLAG_ACK_REQUIRED);
        if first.has(FLAG_CONGESTION_MAP) {
            return self
                .connection
                .fcong
                .set_remote(message::is_congested(&bytes));
        }
        link.ack_next = header.sequence.get();
        drop(link);
        self.connection.recv_incoming(&first, &bytes);
    }
}

impl Transport for Peer {
    fn conn_path_connect(self: Rc<Self>) {
        let machine = &self.connection.machine;
        let id = machine.cm.create_id(machine.port, self.connection.ends);
        self.adopt(&id);
        id.resolve_addr();
    }

    fn conn_path_shutdown(self: Rc<Self>) {
        self.tasklet.cancel();
        if let Some(id) = self.link.take().id {
            id.destroy(|| ());
        }
        self.connection.finish_shutdown();
    }

    /// `rds_ib_xmit`
    fn xmit(self: Rc<Self>, message: &mut Outgoing) {
        let depth = self.connection.machine.settings.max_send_wr as u64;
        let link = &mut *self.link.borrow_mut();
        let mut header = Header::from_bytes(message.header());
        header.flags |= if message.wants_ack() {
            FLAG_ACK_REQUIRED
        } else {
            0
        };
        header.flags |= if message.is_retransmission() {
            FLAG_RETRANSMITTED
        } else {
            0
        };
        while !message.is_done() && link.posted - link.completed < depth {
            link.is_ack_requested = false;
            header.ack = link.ack_next.into();
            let data = message.take(FRAGMENT).map_or(&[][..], |(span, _)| span);
            link.posted += 1;
            // The last that fits is signaled and solicited too.
            let is_last = message.is_done() || link.posted - link.completed == depth;
            link.post(
                link.posted - 1,
                [&header.sealed(), data].concat(),
                is_last,
                is_last,
            );
        }
    }

    fn xmit_operation(self: Rc<Self>, _: &Rc<Message>) -> bool {
        unreachable!("its socket sends none");
    }

    fn xmit_path_complete(self: Rc<Self>) {}
}
