// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A map that threads share.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

/// A panic ends the process at the C boundary, so poisoning means nothing here.
pub struct Table<K, V>(RwLock<BTreeMap<K, V>>);

impl<K, V> Table<K, V> {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, BTreeMap<K, V>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<K, V>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
