// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The means to describe registers, mailboxes, descriptors and datagrams.

pub use zerocopy::big_endian::{U16, U32, U64};
pub use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Declares a structure that converts to and from bytes, and pins its size.
macro_rules! layout {
    ($(#[$meta:meta])* $vis:vis struct $name:ident: $size:literal bytes { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $vis struct $name { $($fields)* }

        const _: () = assert!(size_of::<$name>() == $size);
    };
}
pub(crate) use layout;

/// Any type declared with [`layout!`], or an array of such.
pub trait Layout: FromBytes + IntoBytes + zerocopy::Immutable {}

impl<T: FromBytes + IntoBytes + zerocopy::Immutable> Layout for T {}

/// Removes one `T` from the front of `bytes`, if there is that much.
pub fn take<T: Layout>(bytes: &mut &[u8]) -> Option<T> {
    let (value, rest) = T::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// Views the start of `from` as a `To`, padding with zeroes if that is the larger type.
pub fn overlay<To: Layout>(from: &(impl IntoBytes + zerocopy::Immutable + ?Sized)) -> To {
    let mut to = To::new_zeroed();
    let shared = size_of::<To>().min(from.as_bytes().len());
    to.as_mut_bytes()[..shared].copy_from_slice(&from.as_bytes()[..shared]);
    to
}

/// A run of bits within a byte or a word.
#[derive(Clone, Copy)]
pub struct Field {
    shift: u32,
    mask: u32,
}

impl Field {
    /// Bits `high` down to `low`, both included.
    pub const fn bits(high: u32, low: u32) -> Self {
        Self {
            shift: low,
            mask: u32::MAX >> (31 - (high - low)),
        }
    }

    pub const fn bit(position: u32) -> Self {
        Self::bits(position, position)
    }

    pub fn get(self, word: impl Into<u32>) -> u32 {
        (word.into() >> self.shift) & self.mask
    }

    /// The value of a field that is at most eight bits wide.
    pub fn byte(self, word: impl Into<u32>) -> u8 {
        self.get(word) as u8
    }

    pub fn is_set(self, word: impl Into<u32>) -> bool {
        self.get(word) != 0
    }

    /// A word that holds `value` in this field and nothing else.
    pub fn with(self, value: impl Into<u32>) -> u32 {
        (value.into() & self.mask) << self.shift
    }

    pub fn set(self, word: &mut U32, value: impl Into<u32>) {
        word.set(word.get() & !self.with(u32::MAX) | self.with(value));
    }

    pub fn set_in_byte(self, byte: &mut u8, value: impl Into<u32>) {
        *byte = (u32::from(*byte) & !self.with(u32::MAX) | self.with(value)) as u8;
    }
}

pub const HIGH_NIBBLE: Field = Field::bits(7, 4);
pub const LOW_NIBBLE: Field = Field::bits(3, 0);
/// Queue numbers, packet sequence numbers and ring indices all have this width.
pub const LOW_24: Field = Field::bits(23, 0);
