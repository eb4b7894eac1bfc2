// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Catches the signals that control a manager.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use std::{
    io,
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        Arc,
    },
};

pub struct Caught {
    pub stop: bool,
    pub reload: bool,
    pub step: bool,
    pub toggle: bool,
}

pub struct Signals([Arc<AtomicBool>; 4]);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let flags: [Arc<AtomicBool>; 4] = Default::default();
        for (signal, flag) in [
            (SIGTERM, 0),
            (SIGINT, 0),
            (SIGHUP, 1),
            (SIGUSR1, 2),
            (SIGUSR2, 3),
        ] {
            signal_hook::flag::register(signal, flags[flag].clone())?;
        }
        Ok(Self(flags))
    }

    /// Those since the last call.
    pub fn take(&self) -> Caught {
        let [stop, reload, step, toggle] = self.0.each_ref().map(|it| it.swap(false, Relaxed));
        Caught {
            stop,
            reload,
            step,
            toggle,
        }
    }
}
