// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Scatter/gather lists: the part of a descriptor that names the data.

use super::error::{Fault, Syndrome, WorkError};
use super::mpt::{Access, Domain};
use super::mtt::Memory;
use crate::layout::{layout, take, U32, U64};
use crate::packet::Span;

/// Descriptors are made of units of this size.
pub const UNIT_SHIFT: u8 = 4;
pub const UNIT_BYTES: usize = 1 << UNIT_SHIFT;

const INLINE: u32 = 1 << 31;
/// Inline data must not cross a multiple of this within the descriptor.
const INLINE_BOUNDARY: usize = 64;
/// Ends a receive list that does not fill its descriptor.
const END_OF_LIST: u32 = 0x100;

layout! {
    struct Pointer: 16 bytes {
        length: U32,
        key: U32,
        address: U64,
    }
}

impl Pointer {
    fn span(&self, length: u32) -> Span {
        Span {
            key: self.key.get(),
            address: self.address.get(),
            length: length as usize,
        }
    }
}

#[derive(Debug)]
enum Segment {
    Inline(Vec<u8>),
    Memory(Span),
}

impl Segment {
    fn length(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Memory(span) => span.length,
        }
    }
}

#[derive(Debug, Default)]
pub struct ScatterList(Vec<Segment>);

impl ScatterList {
    pub fn of_receive(mut descriptor: &[u8]) -> Self {
        let pointers = std::iter::from_fn(|| take::<Pointer>(&mut descriptor));
        let used = pointers.take_while(|pointer| pointer.key != END_OF_LIST);
        Self(
            used.map(|pointer| Segment::Memory(pointer.span(pointer.length.get())))
                .collect(),
        )
    }

    /// Parses a send descriptor from `offset` to its end.
    pub fn of_send(descriptor: &[u8], mut offset: usize) -> Result<Self, WorkError> {
        let mut segments = Vec::new();
        while let Some(pointer) = descriptor
            .get(offset..)
            .and_then(|mut rest| take::<Pointer>(&mut rest))
        {
            let length = pointer.length.get();
            if length & INLINE == 0 {
                // The field has 31 bits and zero stands for 2 GiB, not for nothing.
                segments.push(Segment::Memory(pointer.span(if length == 0 {
                    INLINE
                } else {
                    length
                })));
                offset += UNIT_BYTES;
                continue;
            }
            let start = offset + size_of::<U32>();
            let end = start + (length & !INLINE) as usize;
            let data = descriptor
                .get(start..end)
                .filter(|_| end <= start.next_multiple_of(INLINE_BOUNDARY));
            let data = data.ok_or_else(|| {
                Syndrome::LocalOperation.because("inline data overrun their segment")
            })?;
            segments.push(Segment::Inline(data.to_vec()));
            offset = end.next_multiple_of(UNIT_BYTES);
        }
        Ok(Self(segments))
    }

    pub fn length(&self) -> usize {
        self.0.iter().map(Segment::length).sum()
    }

    /// How many entries point at memory.
    pub fn pointers(&self) -> usize {
        self.0
            .iter()
            .filter(|segment| matches!(segment, Segment::Memory(_)))
            .count()
    }

    /// Each segment that reaches past `offset`, with how much of it comes before that.
    fn after(&self, mut offset: usize) -> impl Iterator<Item = (&Segment, usize)> {
        self.0.iter().filter_map(move |segment| {
            let skipped = offset.min(segment.length());
            offset -= skipped;
            (skipped < segment.length()).then_some((segment, skipped))
        })
    }

    /// Reads up to `limit` bytes of the message from `offset` on.
    pub fn gather(
        &self,
        memory: &Memory,
        domain: Domain,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<u8>, Fault> {
        let mut data = Vec::new();
        for (segment, skipped) in self.after(offset) {
            let room = limit - data.len();
            match segment {
                Segment::Inline(bytes) => data.extend(bytes[skipped..].iter().take(room)),
                Segment::Memory(span) => memory.read(
                    domain,
                    span.part(skipped, room),
                    Access::LocalRead,
                    &mut data,
                )?,
            }
        }
        Ok(data)
    }

    /// Writes `data` at `offset` of the message. Entries that it does not reach go unchecked.
    pub fn scatter(
        &self,
        memory: &Memory,
        domain: Domain,
        offset: usize,
        mut data: &[u8],
    ) -> Result<(), WorkError> {
        if offset + data.len() > self.length() {
            return Err(Syndrome::LocalLength.because("the message is longer than its buffers"));
        }
        for (segment, skipped) in self.after(offset) {
            let Segment::Memory(span) = segment else {
                return Err(Syndrome::LocalOperation.because("inline data cannot take a result"));
            };
            data = memory.write(
                domain,
                span.part(skipped, data.len()),
                Access::LocalWrite,
                data,
            )?;
        }
        Ok(())
    }
}
