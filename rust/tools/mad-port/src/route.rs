// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Directed routes, which reach a node before it has an address.

use std::fmt;

/// The port by which each node on the way is left, starting with the local one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Route {
    hops: u8,
    exits: [u8; Self::MAX_HOPS],
}

impl Route {
    pub const MAX_HOPS: usize = 63;
    /// The route to the local node.
    pub const LOCAL: Self = Self {
        hops: 0,
        exits: [0; Self::MAX_HOPS],
    };

    /// `None` if there are too many.
    pub fn through(exits: &[u8]) -> Option<Self> {
        (exits.iter()).try_fold(Self::LOCAL, |route, &exit| route.then(exit))
    }

    /// One hop further, or `None` if that is too far.
    pub fn then(mut self, exit: u8) -> Option<Self> {
        *self.exits.get_mut(usize::from(self.hops))? = exit;
        self.hops += 1;
        Some(self)
    }

    pub fn exits(&self) -> &[u8] {
        &self.exits[..usize::from(self.hops)]
    }
}

/// As `smpquery -D` takes it: `0,1,19`.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        (self.exits().iter()).try_for_each(|exit| write!(f, ",{exit}"))
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_has_at_most_63_hops() {
        assert_eq!(Route::through(&[1, 19]).unwrap().to_string(), "0,1,19");
        assert_eq!(Route::through(&[7; 63]).unwrap().exits(), [7; 63]);
        assert_eq!(Route::through(&[7; 64]), None);
    }
}
