// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! What a read gives, and how it is copied to and from a process.

use kernel::{
    list::{impl_list_arc_safe, impl_list_item, ListArc, ListLinks},
    prelude::*,
    sync::{Arc, UniqueArc},
    uaccess::{UserSliceReader, UserSliceWriter},
};
use proto::mad::{
    abi::{Fit, Header, HEADER_SIZE, OLD_HEADER_SIZE},
    head::{Common, COMMON_SIZE, MAD_SIZE},
    ledger::Charge,
};
use rdma::mad::RecvMad;
use zerocopy::transmute;

/// Which of the two headers a file uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Old,
    WithPkeyIndex,
}

impl Format {
    pub(super) fn header_size(self) -> usize {
        match self {
            Self::Old => OLD_HEADER_SIZE,
            Self::WithPkeyIndex => HEADER_SIZE,
        }
    }

    #[inline]
    pub(super) fn read_header(self, from: &mut UserSliceReader) -> Result<Header> {
        let mut bytes = [0; HEADER_SIZE];
        match self {
            Self::Old => from.read_slice(&mut bytes[..OLD_HEADER_SIZE])?,
            Self::WithPkeyIndex => bytes = from.read()?,
        }
        Ok(transmute!(bytes))
    }

    #[inline]
    fn write_header(self, header: Header, to: &mut UserSliceWriter) -> Result {
        let bytes: [u8; HEADER_SIZE] = transmute!(header);
        match self {
            Self::Old => to.write_slice(&bytes[..OLD_HEADER_SIZE]),
            Self::WithPkeyIndex => to.write(&bytes),
        }
    }
}

pub(super) enum Body {
    Received(RecvMad),
    /// The start of a send that got no reply, and the serial number that it had.
    TimedOut(Common, u32),
    /// The message is spare.
    Empty,
}

pub(super) struct Content {
    pub(super) header: Header,
    pub(super) body: Body,
    pub(super) charge: Charge,
}

#[pin_data]
pub(super) struct Message {
    #[pin]
    links: ListLinks,
    pub(super) content: Content,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Message { untracked; }
}
impl_list_item! {
    impl ListItem<0> for Message { using ListLinks { self.links }; }
}

/// The call that a message is read by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Single,
    FirstOfBatch,
    LaterInBatch,
}

impl Message {
    #[inline]
    pub(super) fn new(content: Content) -> Result<ListArc<Self>> {
        let message = pin_init!(Self {
            links <- ListLinks::new(),
            content,
        });
        Ok(UniqueArc::pin_init(message, GFP_KERNEL)?.into())
    }

    /// Changes a message that is in no list. Nothing clones a message, so this gives `Some`.
    #[inline]
    pub(super) fn edit(
        message: ListArc<Self>,
        change: impl FnOnce(&mut Content),
    ) -> Option<ListArc<Self>> {
        let mut unique: Pin<UniqueArc<Self>> = Arc::into_unique_or_drop(message.into_arc())?;
        change(unique.as_mut().project().content);
        Some(unique.into())
    }

    /// Returns the bytes written. `ENOSPC` leaves the header and the first segment in `to`.
    #[inline]
    pub(super) fn copy_out(
        &self,
        format: Format,
        reading: Reading,
        mut to: UserSliceWriter,
    ) -> Result<usize> {
        let Content { header, body, .. } = &self.content;
        let (length, segment_size) = match body {
            Body::Received(mad) => (mad.length(), mad.segment_size()),
            Body::TimedOut(..) | Body::Empty => (COMMON_SIZE, COMMON_SIZE),
        };
        let room = to.len().checked_sub(format.header_size()).ok_or(EINVAL)?;
        let fit = Fit::of(length, segment_size, room);
        if fit == Fit::Nothing || (fit != Fit::Whole && reading == Reading::LaterInBatch) {
            return Err(EINVAL);
        }

        let total = length.saturating_add(format.header_size());
        let mut header = *header;
        // ib_umad reports a timeout with the length that the sender left in the header.
        if matches!(body, Body::Received(_)) || reading != Reading::Single {
            header.length = total.try_into()?;
        }
        format.write_header(header, &mut to)?;
        match body {
            Body::Empty => return Err(EIO),
            Body::TimedOut(common, _) => to.write_slice(common.as_bytes())?,
            Body::Received(mad) => {
                for piece in mad.pieces() {
                    // A copy of a fixed size is spared the hardening's lookup of its source.
                    match <&[u8; MAD_SIZE]>::try_from(piece) {
                        Ok(packet) => to.write(packet)?,
                        Err(_) => to.write_slice(piece)?,
                    }
                    if fit == Fit::FirstSegment {
                        return Err(ENOSPC);
                    }
                }
            }
        }
        Ok(total)
    }
}
