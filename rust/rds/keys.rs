// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The keys that the core holds. It stops the kernel if it is given one of them again.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::atomic::{Atomic, Relaxed},
};

/// A key that the core does not hold, for [`crate::Transport::get_mr`] to return.
///
/// # Invariants
///
/// It is the only one for its entry in the [`LiveKeys`].
pub struct LiveKey(u32);

impl LiveKey {
    pub(super) fn get(self) -> u32 {
        self.0
    }
}

/// A key that the core has let go of.
pub struct FreedKey(pub(super) u32);

impl FreedKey {
    /// The number.
    pub fn get(&self) -> u32 {
        self.0
    }
}

/// For a key that is not given to the core after all.
impl From<LiveKey> for FreedKey {
    fn from(key: LiveKey) -> Self {
        Self(key.0)
    }
}

/// What stands behind each key. Its methods may be called in any context.
///
/// # Invariants
///
/// The module only ever has this one. It has every key that the core holds.
pub struct LiveKeys<V>(RBTree<u32, V>);

impl<V> LiveKeys<V> {
    /// Fails with `EBUSY` after the first time.
    pub fn new() -> Result<Self> {
        static WAS_MADE: Atomic<bool> = Atomic::new(false);

        if WAS_MADE.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // INVARIANT: It is the first, so no key has been given out.
        Ok(Self(RBTree::new()))
    }

    /// Enters `key`, or gives `value` back if that is live.
    pub fn insert(
        &mut self,
        node: RBTreeNodeReservation<u32, V>,
        key: u32,
        value: V,
    ) -> Result<LiveKey, V> {
        match self.0.entry(key) {
            kernel::rbtree::Entry::Occupied(_) => Err(value),
            kernel::rbtree::Entry::Vacant(entry) => {
                entry.insert(value, node);
                // INVARIANT: The entry is new.
                Ok(LiveKey(key))
            }
        }
    }

    /// Takes a key out, after which it may be entered again.
    pub fn remove(&mut self, key: FreedKey) -> Option<RBTreeNode<u32, V>> {
        self.0.remove_node(&key.0)
    }

    /// What stands behind `key`.
    pub fn get(&self, key: u32) -> Option<&V> {
        self.0.get(&key)
    }

    /// What stands behind `key`.
    pub fn get_mut(&mut self, key: u32) -> Option<&mut V> {
        self.0.get_mut(&key)
    }

    /// Calls `visit` in order from the key `from`, until it returns false. Returns that key.
    pub fn visit_from(&mut self, from: u32, mut visit: impl FnMut(&mut V) -> bool) -> Option<u32> {
        let mut at = self.0.cursor_lower_bound_mut(&from)?;
        loop {
            let (&key, value) = at.current_mut();
            if !visit(value) {
                return Some(key);
            }
            at = at.move_next()?;
        }
    }
}
