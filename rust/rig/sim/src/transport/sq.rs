// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The send queue's traits over the model's QP, with the buffer accounting of `rust/rdma`.

use crate::model::calls::{self, Call, Calls};
use crate::model::message::{Kind, Operation, Status, PAGE_SIZE};
use crate::model::qp::{self, Opcode, Qp, SendWr, WcError};
use proto::rds::header::HEADER_SIZE;
use proto::rds::queue::{self, Gather, Layout, Opened, RdmaQueue, SendFlags, SendQueue};
use proto::rds::sizing::Buffers;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

/// The most work requests in one call to the driver, and the most completions.
pub const BATCH: usize = 16;
/// Fewer than the module's, so that runs reach the limits.
const MAX_OPERATIONS: usize = 4;
const MAX_MRS: usize = 2;
const MR_PAGES: usize = 40;

/// An invalidation and a registration. Here they only take up room in the queue.
const REGISTRATION_WRS: u64 = 2;
/// The shortest queue that takes MRs.
const FEWEST_WRS: usize = 16;

/// What the two queues of a QP share.
#[derive(Clone)]
pub struct Pair {
    pub qp: Rc<Qp>,
    pub calls: Rc<Calls>,
    pub sends_completed: Rc<Cell<u64>>,
}

/// A send buffer, and how many requests must have completed for it to be free.
struct Chunk {
    used: usize,
    busy_until: u64,
}

struct Frame {
    bytes: Vec<u8>,
    /// Those that were copied into the buffer.
    copied: usize,
    room: usize,
    sges: usize,
    ends_in_copy: bool,
    has_last_buffer: bool,
    paged: Option<Paged>,
}

struct Paged {
    layout: Layout,
    pages: Vec<u8>,
    room: usize,
}

/// The MR that takes the pages of new frames, and the SENDs that wait for its registration.
#[derive(Default)]
struct OpenMr {
    pages: usize,
    sends: Vec<(Opcode, bool)>,
}

struct Transfer {
    operation: Operation,
    pages_left: usize,
    wr_ids: std::ops::Range<u64>,
}

pub struct Sq {
    pair: Pair,
    depth: usize,
    max_sge: usize,
    buffers: Buffers,
    allocated: usize,
    chunks: VecDeque<Chunk>,
    frame: Option<Frame>,
    transfers: VecDeque<Transfer>,
    free_mrs: usize,
    open_mr: Option<OpenMr>,
    /// How many requests must have completed for each to be free.
    busy_mrs: VecDeque<u64>,
    has_sought_mr: bool,
    was_short_of_mr: bool,
    chain: Vec<SendWr>,
    queued: u64,
    last_signaled: u64,
    completed: u64,
    was_busy: bool,
    is_halted: bool,
}

impl Sq {
    pub fn new(pair: Pair, depth: usize, max_sge: usize, buffers: Buffers) -> Self {
        Self {
            pair,
            depth,
            max_sge,
            buffers,
            allocated: buffers.initial,
            chunks: VecDeque::new(),
            frame: None,
            transfers: VecDeque::new(),
            free_mrs: 0,
            open_mr: None,
            busy_mrs: VecDeque::new(),
            has_sought_mr: false,
            was_short_of_mr: false,
            chain: Vec::new(),
            queued: 0,
            last_signaled: 0,
            completed: 0,
            was_busy: false,
            is_halted: false,
        }
    }

    fn has_room(&self) -> bool {
        self.queued() - self.completed < self.depth as u64
    }

    pub fn add_mr(&mut self) -> bool {
        let is_wanted = self.depth >= FEWEST_WRS && self.mrs() < MAX_MRS;
        let is_added = is_wanted && self.pair.calls.make(calls::ALLOC_MR).is_ok();
        self.free_mrs += usize::from(is_added);
        is_added
    }

    pub fn remove_free_mrs(&mut self) {
        self.free_mrs = 0;
    }

    fn close_mr(&mut self) -> Result<(), Call> {
        assert!(!self.is_open(), "an MR is registered before it is complete");
        let busy_until = self.queued();
        let Some(OpenMr { mut sends, .. }) = self.open_mr.take() else {
            return Ok(());
        };
        self.busy_mrs.push_back(busy_until);
        self.pair
            .calls
            .make(calls::MAP_SG)
            .inspect_err(|_| self.is_halted = true)?;
        if let Some((Opcode::Send { solicited, .. }, signaled)) = sends.last_mut() {
            (*solicited, *signaled) = (true, *signaled || self.free_mrs == 0);
        }
        self.queued += REGISTRATION_WRS;
        sends
            .into_iter()
            .try_for_each(|(send, signaled)| self.push(send, signaled).map(drop))
    }

    /// Opens a frame of up to `most` bytes, where a buffer has `least` from a multiple of `align`.
    fn begin_frame(&mut self, least: usize, most: usize, align: usize) -> bool {
        let size = self.buffers.size;
        let fits = |it: &Chunk| it.used.next_multiple_of(align) + least <= size;
        let fits = self.chunks.back().is_some_and(fits);
        if !self.has_room() || !(fits || self.take_buffer()) {
            return false;
        }
        let chunk = self.chunks.back_mut().expect("it has one");
        chunk.used = chunk.used.next_multiple_of(align);
        self.frame = Some(Frame {
            bytes: Vec::new(),
            copied: 0,
            room: most.min(size - chunk.used),
            sges: 0,
            ends_in_copy: false,
            has_last_buffer: !fits && self.chunks.len() == self.allocated,
            paged: None,
        });
        true
    }

    fn post_chain(&mut self) -> Result<(), Call> {
        for request in std::mem::take(&mut self.chain) {
            if self.is_halted {
                break;
            }
            self.pair.calls.make(calls::POST_SEND).inspect_err(|_| {
                self.is_halted = true;
                let (status, wr_id) = (qp::Status::General, Some(request.wr_id));
                self.set_status(WcError { status, wr_id });
            })?;
            self.pair.qp.post_send(request);
        }
        Ok(())
    }

    fn frame(&mut self) -> &mut Frame {
        self.frame.as_mut().expect("a frame is open")
    }

    fn push(&mut self, mut opcode: Opcode, signaled: bool) -> Result<bool, Call> {
        assert!(self.has_room(), "the send queue overflows");
        let wr_id = self.queued;
        self.queued += 1;
        let signaled = signaled || self.queued - self.last_signaled >= self.depth as u64 / 2;
        if signaled {
            self.last_signaled = self.queued;
            if let Opcode::Send { solicited, .. } = &mut opcode {
                *solicited = true;
            }
        }
        self.chain.push(SendWr {
            wr_id,
            signaled,
            opcode,
        });
        if self.chain.len() == BATCH {
            self.post_chain()?;
        }
        Ok(signaled)
    }

    fn take_buffer(&mut self) -> bool {
        if self.chunks.len() == self.allocated {
            let may_grow = self.allocated < self.buffers.most;
            if !may_grow || self.pair.calls.make(calls::GROW_BUFFERS).is_err() {
                return false;
            }
            self.allocated += 1;
        }
        let (used, busy_until) = (0, 0);
        self.chunks.push_back(Chunk { used, busy_until });
        self.was_busy |= self.chunks.len() > self.buffers.initial;
        true
    }

    /// Tells the operation whose request has failed.
    pub fn set_status(&mut self, error: WcError) {
        let owns = |it: &&mut Transfer| error.wr_id.is_some_and(|id| it.wr_ids.contains(&id));
        if let Some(transfer) = self.transfers.iter_mut().find(owns) {
            transfer.operation.status = match error.status {
                qp::Status::RemoteAccess => Status::RemoteError,
                _ => Status::OtherError,
            };
        }
    }
}

impl SendQueue for Sq {
    type Error = Call;

    fn queued(&self) -> u64 {
        let deferred = self.open_mr.as_ref().map(|mr| mr.sends.len() as u64);
        self.queued + deferred.map_or(0, |sends| REGISTRATION_WRS + sends)
    }

    fn completed(&self) -> u64 {
        self.completed
    }

    fn reclaim(&mut self) {
        self.completed = self.pair.sends_completed.get();
        while self
            .busy_mrs
            .front()
            .is_some_and(|&until| until <= self.completed)
        {
            self.busy_mrs.pop_front();
            self.free_mrs += 1;
        }
        let kept = usize::from(self.is_open());
        while self.chunks.len() > kept && self.chunks[0].busy_until <= self.completed {
            self.chunks.pop_front();
        }
    }

    fn post(&mut self) -> Result<(), Call> {
        if self.open_mr.as_ref().is_some_and(|mr| !mr.sends.is_empty()) {
            self.close_mr()?;
        }
        self.post_chain()
    }

    fn halt(&mut self) {
        self.is_halted = true;
    }

    fn can_open(&self) -> bool {
        self.has_room() && self.chunks.len() < self.allocated
    }

    fn open(&mut self, least: usize, most: usize) -> Result<bool, Call> {
        self.close_mr()?;
        Ok(self.begin_frame(least, most, 64))
    }

    fn open_paged(&mut self, layout: Layout, pages: usize) -> Result<Opened, Call> {
        if self
            .open_mr
            .as_ref()
            .is_some_and(|mr| mr.pages + pages >= MR_PAGES)
        {
            self.close_mr()?;
        }
        if self.open_mr.is_none() {
            self.has_sought_mr = true;
            self.was_short_of_mr |= self.free_mrs <= 1;
            let is_coming = self
                .busy_mrs
                .front()
                .is_some_and(|&it| it <= self.last_signaled);
            let can_attach = layout == Layout::Header && pages <= 2 && self.max_sge > 1;
            if self.free_mrs == 0 && (can_attach || !is_coming) {
                return Ok(Opened::NoMr);
            }
            let needed = self.queued + REGISTRATION_WRS - self.completed;
            if self.free_mrs == 0 || needed >= self.depth as u64 {
                return Ok(Opened::Later);
            }
        }
        let written = match layout {
            Layout::Header => HEADER_SIZE,
            Layout::Trailer => PAGE_SIZE,
        };
        if !self.begin_frame(PAGE_SIZE, written, PAGE_SIZE) {
            return Ok(Opened::Later);
        }
        self.free_mrs -= usize::from(self.open_mr.is_none());
        self.open_mr.get_or_insert_default().pages += 1;
        let room = match layout {
            Layout::Header => pages.min(self.depth - (self.queued() - self.completed) as usize),
            Layout::Trailer => pages,
        };
        self.frame().paged = Some(Paged {
            layout,
            pages: Vec::new(),
            room,
        });
        Ok(Opened::Yes)
    }

    fn page_room(&self) -> Option<usize> {
        Some(self.frame.as_ref()?.paged.as_ref()?.room)
    }

    fn delays_others(&self) -> bool {
        self.is_open() && self.open_mr.as_ref().is_some_and(|mr| !mr.sends.is_empty())
    }

    fn is_open(&self) -> bool {
        self.frame.is_some()
    }

    fn room(&self) -> usize {
        self.frame.as_ref().map_or(0, |frame| frame.room)
    }

    fn append(&mut self, length: usize) -> Result<&mut [u8], Call> {
        let frame = self.frame();
        frame.room = frame.room.checked_sub(length).expect("the frame has room");
        frame.copied += length;
        frame.sges += usize::from(!std::mem::replace(&mut frame.ends_in_copy, true));
        let start = frame.bytes.len();
        frame.bytes.resize(start + length, 0);
        Ok(&mut frame.bytes[start..])
    }

    fn close(&mut self, flags: SendFlags) -> Result<bool, Call> {
        let frame = self.frame.take().expect("a frame is open");
        assert!(frame.sges <= self.max_sge, "a frame has too many SGEs");
        let signaled = flags.signaled || frame.has_last_buffer;
        let (used, mut frames) = match frame.paged {
            None => (frame.copied, vec![frame.bytes]),
            Some(Paged { layout, pages, .. }) => {
                let fragment = |page| [&frame.bytes[..], page].concat();
                let frames = match layout {
                    Layout::Header => pages.chunks(PAGE_SIZE).map(fragment).collect(),
                    Layout::Trailer => vec![[pages, frame.bytes].concat()],
                };
                (PAGE_SIZE, frames)
            }
        };
        let busy_until = self.queued() + frames.len() as u64;
        let chunk = self.chunks.back_mut().expect("it has one");
        (chunk.used, chunk.busy_until) = (chunk.used + used, busy_until);
        let send = |bytes: Vec<u8>, solicited| Opcode::Send {
            frame: bytes.into(),
            immediate: flags.immediate,
            solicited,
        };
        let last = send(frames.pop().expect("it has a page"), flags.solicited);
        let Some(mr) = &mut self.open_mr else {
            return self.push(last, signaled);
        };
        mr.sends
            .extend(frames.into_iter().map(|it| (send(it, false), false)));
        mr.sends.push((last, signaled));
        Ok(signaled)
    }

    fn grown(&self) -> usize {
        (self.allocated - self.buffers.initial) * self.buffers.size
    }

    fn take_busy(&mut self) -> bool {
        std::mem::take(&mut self.was_busy)
    }

    fn shrink(&mut self) {
        let needed = (self.chunks.len() + 1).max(self.buffers.initial);
        self.allocated = self.allocated.min(needed);
    }

    fn mrs(&self) -> usize {
        self.free_mrs + self.busy_mrs.len() + usize::from(self.open_mr.is_some())
    }

    fn take_mr_shortage(&mut self) -> bool {
        std::mem::take(&mut self.was_short_of_mr) && self.mrs() < MAX_MRS
    }

    fn take_mr_use(&mut self) -> bool {
        std::mem::take(&mut self.has_sought_mr)
    }
}

impl Gather<&'static [u8]> for Sq {
    fn can_attach(&self) -> bool {
        let has_sge = |it: &Frame| it.sges < self.max_sge && it.paged.is_none();
        self.max_sge > 1 && self.frame.as_ref().is_some_and(has_sge)
    }

    fn attach(&mut self, span: &[u8]) -> Result<(), Call> {
        self.pair.calls.make(calls::MAP_PAGE)?;
        let max_sge = self.max_sge;
        let frame = self.frame();
        frame.bytes.extend_from_slice(span);
        (frame.sges, frame.ends_in_copy) = (frame.sges + 1, false);
        frame.room = if frame.sges == max_sge {
            0
        } else {
            frame.room - span.len()
        };
        Ok(())
    }

    fn attach_pages(
        &mut self,
        pages: impl ExactSizeIterator<Item = &'static [u8]>,
    ) -> Result<(), Call> {
        self.open_mr.as_mut().expect("the frame has one").pages += pages.len();
        let paged = self.frame().paged.as_mut().expect("the frame takes pages");
        paged.room = paged
            .room
            .checked_sub(pages.len())
            .expect("the frame has room");
        for page in pages {
            assert_eq!(page.len(), PAGE_SIZE, "it is a whole page");
            paged.pages.extend_from_slice(page);
        }
        Ok(())
    }

    fn copy(&mut self, span: &[u8]) -> Result<(), Call> {
        self.append(span.len())?.copy_from_slice(span);
        Ok(())
    }
}

impl RdmaQueue for Sq {
    type Operation = Operation;

    fn check(&self, operation: &Operation) -> Result<(), Call> {
        match operation.op().kind {
            Kind::MaskedAtomic => Err("a masked atomic"),
            _ => Ok(()),
        }
    }

    fn can_start(&self) -> bool {
        !self.is_feeding() && self.transfers.len() < MAX_OPERATIONS
    }

    fn start(&mut self, operation: Operation) -> Result<(), (Call, Operation)> {
        assert!(
            self.can_start() && !self.is_open(),
            "an operation starts out of turn"
        );
        if let Err(call) = self
            .close_mr()
            .and_then(|()| self.pair.calls.make(calls::MAP_SG))
        {
            return Err((call, operation));
        }
        self.transfers.push_back(Transfer {
            pages_left: operation.op().pages,
            wr_ids: self.queued..self.queued,
            operation,
        });
        Ok(())
    }

    fn feed(&mut self) -> Result<(), Call> {
        while self.is_feeding() && self.has_room() && !self.is_open() {
            let transfer = self.transfers.back_mut().expect("it is being fed");
            transfer.pages_left = transfer.pages_left.saturating_sub(self.max_sge);
            transfer.wr_ids.end = self.queued + 1;
            let is_last = transfer.pages_left == 0;
            let target = transfer.operation.op().target.clone();
            self.push(Opcode::Rdma { target, is_last }, is_last)?;
        }
        Ok(())
    }

    fn is_feeding(&self) -> bool {
        self.transfers.back().is_some_and(|it| it.pages_left != 0)
    }

    fn oldest(&self) -> Option<u64> {
        Some(queue::Operation::sequence(
            &self.transfers.front()?.operation,
        ))
    }

    fn take_finished(&mut self) -> Option<Operation> {
        let is_done = |it: &&Transfer| it.pages_left == 0 && it.wr_ids.end <= self.completed;
        self.transfers.front().filter(is_done)?;
        let mut operation = self.transfers.pop_front()?.operation;
        operation.status = Status::Success;
        Some(operation)
    }
}
