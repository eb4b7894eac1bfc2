// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! One adapter's registrations: who may have how many, and where their MRs come from and go.

use super::{
    keys::Keys,
    maker::Maker,
    size::{Class, Cost, Size},
    stock::Stock,
};
use crate::rds::{
    counters::{Counters, Limit},
    ledger::Ledger,
};
use core::mem;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use os::series::EOPNOTSUPP;
use proto::rds::quota::Usage;
use rdma::{
    device::{self, Device},
    mlx4::Mlx4,
    mr::{Batch, Mr, RegisteredMr, Registrar},
    pd::ProtectionDomain,
};
use rds::PinnedPages;

/// Who pays for a registration, and for how large an MR.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    user: u32,
    size: Size,
}

/// A registration, and what is charged for it.
pub(super) struct Lease {
    pub(super) registered: RegisteredMr<PinnedPages>,
    charge: Charge,
}

impl Lease {
    /// What an [`Ending`] holds of it.
    pub(super) fn end(self) -> (RegisteredMr<PinnedPages>, Charge) {
        (self.registered, self.charge)
    }
}

/// Leases that are being invalidated.
pub(super) type Ending = Batch<PinnedPages, Charge>;

struct State {
    /// Made for the first registration.
    registrar: Option<Arc<Registrar>>,
    users: Ledger<u32, 4>,
    stock: Stock,
}

#[pin_data]
pub(in crate::rds) struct Pool {
    /// Held until its leases have ended, so that locking it waits for them. Registering only ever
    /// tries to lock it.
    #[pin]
    pub(super) batch: Mutex<Ending>,
    /// Never held while a work request is under way.
    #[pin]
    state: Mutex<State>,
    #[pin]
    maker: Maker,
    max_mr: usize,
    /// The most entries of the adapter's page table.
    max_entries: usize,
    can_register: bool,
    /// Set under `state`.
    is_closed: Atomic<bool>,
}

impl Pool {
    /// Half of the adapter's MRs and of its page table stay free for QPs, CQs and other programs.
    pub(in crate::rds) fn new(
        device: &Device,
        adapter: &device::Limits,
    ) -> Result<Pin<KBox<Self>>> {
        // Other drivers do not tell the size of their table, or keep it in the host's memory.
        let table = Mlx4::of(device).map_or(usize::MAX, |mlx4| mlx4.mtt_entries());
        let batch = Ending::new()?;
        let this = pin_init!(Self {
            batch <- new_mutex!(batch),
            state <- new_mutex!(State {
                registrar: None,
                users: Ledger::new(),
                stock: Stock::default(),
            }),
            maker <- Maker::new(adapter),
            max_mr: adapter.max_mr,
            max_entries: os::total_pages().min(table / 2),
            can_register: adapter.max_fast_reg_pages != 0,
            is_closed: Atomic::new(false),
        });
        KBox::pin_init(this, GFP_KERNEL)
    }

    fn limits(&self) -> Cost {
        let [small, large] = [Class::Small, Class::Large].map(|it| it.limit(self.max_mr));
        Usage([small, large, self.max_mr / 2, self.max_entries])
    }

    /// Charges `user` for one more registration, or tells the limit that is in the way.
    pub(super) fn claim(
        &self,
        user: u32,
        size: Size,
        make_registrar: impl FnOnce() -> Result<Registrar>,
    ) -> Result<Result<Claim<'_>, Limit>> {
        let mut state = self.state.lock();
        if self.is_closed() {
            return Err(ENODEV);
        }
        if !self.can_register {
            return Err(EOPNOTSUPP);
        }
        let registrar = match &state.registrar {
            Some(registrar) if !registrar.is_broken() => registrar.clone(),
            _ => {
                let registrar = Arc::new(make_registrar()?, GFP_KERNEL)?;
                state.registrar.insert(registrar).clone()
            }
        };
        match state.users.shortage(self.limits(), &user, size.cost()) {
            Some(0) => return Ok(Err(Limit::SmallMrs)),
            Some(1) => return Ok(Err(Limit::LargeMrs)),
            Some(_) => return Ok(Err(Limit::AdapterMrs)),
            None => state.users.charge(user, size.cost(), GFP_KERNEL)?,
        }
        Ok(Ok(Claim {
            spare: self.take(&mut state, size),
            registrar,
            refund: Refund(self, Charge { user, size }),
        }))
    }

    /// A free MR for a charge that has been made, or else room on the adapter to make one.
    fn take(&self, state: &mut State, size: Size) -> Option<Mr> {
        let mr = state.stock.take(size);
        if mr.is_none() {
            state.stock.shrink_to(self.limits().minus(state.users.all));
        }
        mr
    }

    fn give_back(&self, Charge { user, size }: Charge, mr: Option<Mr>) {
        let mut state = self.state.lock();
        state.users.refund(&user, size.cost());
        if let Some(mr) = mr.filter(|_| !self.is_closed()) {
            state.stock.put(mr);
        }
    }

    pub(super) fn registrar(&self) -> Option<Arc<Registrar>> {
        self.state.lock().registrar.clone()
    }

    /// Ends the leases of `batch`, and returns how many there were.
    pub(super) fn invalidate(
        &self,
        registrar: Option<&Registrar>,
        batch: &mut Ending,
        counters: &Counters,
    ) -> usize {
        // The batch frees each MR that has not been invalidated, which ends access too.
        let _ = registrar.map(|registrar| registrar.invalidate(batch));
        let mut count = 0;
        while let Some((parts, charge)) = batch.pop() {
            counters.count(charge.size.class().events().freed);
            self.give_back(charge, parts.map(|(mr, _pages)| mr));
            count += 1;
        }
        count
    }

    /// Destroys the MRs that have not been needed since the last call.
    pub(super) fn trim(&self, counters: &Counters) {
        self.state.lock().stock.age();
        let take = || self.state.lock().stock.take_surplus();
        while let Some(mr) = take() {
            counters.count(Size::of(mr.capacity()).class().events().trimmed);
        }
    }

    /// Any context.
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        self.is_closed.store(true, Relaxed);
        let unused = (state.registrar.take(), mem::take(&mut state.stock));
        drop(state);
        drop(unused);
        self.maker.clear();
    }
}

/// Takes a charge back when it is dropped.
struct Refund<'a>(&'a Pool, Charge);

impl Drop for Refund<'_> {
    fn drop(&mut self) {
        self.0.give_back(self.1, None);
    }
}

/// The right to make one registration.
pub(super) struct Claim<'a> {
    spare: Option<Mr>,
    registrar: Arc<Registrar>,
    refund: Refund<'a>,
}

impl Claim<'_> {
    pub(super) fn registrar(&self) -> &Registrar {
        &self.registrar
    }

    /// A free MR with a new key, which the caller must release.
    pub(super) fn mr(
        &mut self,
        domain: &Arc<ProtectionDomain>,
        keys: &Keys,
        counters: &Counters,
    ) -> Result<Mr> {
        let Refund(pool, Charge { size, .. }) = self.refund;
        let events = size.class().events();
        while let Some(mut mr) = self.spare.take() {
            if keys.renew(&mut mr)? {
                counters.count(events.reused);
                return Ok(mr);
            }
            drop(mr);
            self.spare = pool.take(&mut pool.state.lock(), size);
        }
        counters.count(events.made);
        pool.maker.make(domain, size, keys, counters)
    }

    pub(super) fn into_lease(self, registered: RegisteredMr<PinnedPages>) -> Lease {
        let charge = self.refund.1;
        mem::forget(self.refund);
        Lease { registered, charge }
    }
}
