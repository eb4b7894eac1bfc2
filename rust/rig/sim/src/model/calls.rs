// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The allocations, verbs and CM calls that can fail.

use crate::clock::{Clock, Time};
use std::cell::Cell;
use std::rc::Rc;

/// The name of a call. As an error, it is the call that failed.
pub type Call = &'static str;

pub const CREATE_ID: Call = "rdma_create_id";
pub const RESOLVE_ADDR: Call = "rdma_resolve_addr";
pub const RESOLVE_ROUTE: Call = "rdma_resolve_route";
pub const CONNECT: Call = "rdma_connect";
pub const ACCEPT: Call = "rdma_accept";
pub const CREATE_QP: Call = "ib_create_qp";
pub const MODIFY_QP: Call = "ib_modify_qp";
pub const POST_SEND: Call = "ib_post_send";
pub const POST_RECV: Call = "ib_post_recv";
pub const POLL_CQ: Call = "ib_poll_cq";
pub const MAP_PAGE: Call = "ib_dma_map_page";
pub const MAP_SG: Call = "ib_dma_map_sg";
pub const ALLOC_MR: Call = "ib_alloc_mr";
pub const ALLOC_BUFFERS: Call = "allocating buffers";
pub const GROW_BUFFERS: Call = "growing buffers";
pub const ALLOC_MESSAGE: Call = "allocating a message";
pub const ALLOC_PAYLOAD: Call = "allocating payload";

const ALLOCATIONS: [Call; 5] = [
    ALLOC_MR,
    ALLOC_BUFFERS,
    GROW_BUFFERS,
    ALLOC_MESSAGE,
    ALLOC_PAYLOAD,
];
const OTHERS: [Call; 12] = [
    CREATE_ID,
    RESOLVE_ADDR,
    RESOLVE_ROUTE,
    CONNECT,
    ACCEPT,
    CREATE_QP,
    MODIFY_QP,
    POST_SEND,
    POST_RECV,
    POLL_CQ,
    MAP_PAGE,
    MAP_SG,
];

pub fn all() -> impl Iterator<Item = Call> {
    OTHERS.into_iter().chain(ALLOCATIONS)
}

/// Which of one host's calls fail.
pub struct Calls {
    clock: Rc<Clock>,
    /// A call that fails once, after so many successes.
    pub doomed: Cell<Option<(Call, u64)>>,
    /// Until then, all allocations fail.
    pub no_memory_until: Cell<Time>,
}

impl Calls {
    pub fn new(clock: &Rc<Clock>) -> Rc<Self> {
        Rc::new(Self {
            clock: clock.clone(),
            doomed: Cell::new(None),
            no_memory_until: Cell::new(0),
        })
    }

    pub fn make(&self, call: Call) -> Result<(), Call> {
        if self.clock.now() < self.no_memory_until.get() && ALLOCATIONS.contains(&call) {
            return Err(call);
        }
        let Some((_, left)) = self.doomed.get().filter(|&(doomed, _)| doomed == call) else {
            return Ok(());
        };
        self.doomed
            .set(left.checked_sub(1).map(|left| (call, left)));
        if left != 0 {
            return Ok(());
        }
        self.clock.trace(format_args!("fault: {call} fails"));
        self.clock.note(call);
        Err(call)
    }
}
