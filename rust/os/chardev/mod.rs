// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Character devices that come and go. `MiscDevice` has no `poll`, no mode, no folder and no data
//! for each node.
//!
//! A [`DeviceClass`] is a folder in `/sys/class`, a [`Family`] is a major number whose files
//! implement [`Operations`], and a [`Node`] is one minor of it.
//!
//! C headers: [`include/linux/cdev.h`](srctree/include/linux/cdev.h),
//! [`include/linux/device/class.h`](srctree/include/linux/device/class.h)

mod attributes;
mod class;
mod file_operations;
mod node;
mod operations;
mod shared;

pub use class::{DeviceClass, NodePolicy};
pub use node::{Family, Node};
pub use operations::{Group, Operations};
