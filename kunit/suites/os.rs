// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The wrappers of general kernel services.

use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Completion,
    },
    time::{delay::fsleep, Delta},
    workqueue,
};
use os::{
    counters::Counters,
    loan::Lender,
    net::Namespace,
    parameter::Parameter,
    ratelimit::RateLimit,
    sysctl::{Setting, Table},
    work::{Deferred, Job},
};

struct Call<F>(F);

impl<F: Fn() + Send + Sync + 'static> Job for Call<F> {
    fn run(&self) {
        self.0();
    }
}

#[kunit_tests(rust_ib_os)]
mod tests {
    use super::*;

    #[test]
    fn a_lender_waits_for_every_clone_of_a_loan() -> Result {
        let seen = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let lender = Lender::new(42u32)?;
        let (loan, report) = (lender.lend().clone(), seen.clone());
        workqueue::system_dfl().try_spawn(GFP_KERNEL, move || {
            fsleep(Delta::from_millis(200));
            report.store(*loan, Relaxed);
        })?;
        drop(lender);
        assert_eq!(seen.load(Relaxed), 42);
        Ok(())
    }

    /// Lockdep reports a deadlock if the two share a class.
    #[test]
    fn one_kind_of_job_can_stop_another() -> Result {
        let runs = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let done = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let (counted, report) = (runs.clone(), done.clone());
        let count = Call(move || counted.add(1, Relaxed));
        let inner = Deferred::new(count, c"inner", static_lock_class!())?;
        let stop = Call(move || {
            inner.stop();
            inner.run_now();
            fsleep(Delta::from_millis(50));
            report.complete_all();
        });
        let outer = Deferred::new(stop, c"outer", static_lock_class!())?;
        outer.run_now();
        done.wait_for_completion();
        drop(outer);
        assert_eq!(runs.load(Relaxed), 0);
        Ok(())
    }

    #[test]
    fn counters_add_up_and_ignore_a_wrong_index() -> Result {
        let counters = Counters::<3>::new()?;
        counters.add(0, 5);
        counters.add(2, 7);
        counters.add(2, 1);
        counters.add(3, 100);
        assert_eq!(counters.totals(), [5, 0, 8]);
        Ok(())
    }

    #[test]
    fn a_parameter_is_refused_just_outside_its_range() {
        let parameter = Parameter::new(c"test", 3, 1..=7);
        let set = |value| (parameter.set(value).is_ok(), parameter.get());
        assert_eq!([1, 7].map(set), [(true, 1), (true, 7)]);
        assert_eq!([0, 8, -1, 257].map(set), [(false, 7); 4]);
    }

    #[test]
    fn a_rate_limit_stops_a_flood() -> Result {
        let limit = KBox::pin_init(RateLimit::new(), GFP_KERNEL)?;
        let allowed = (0..1000).filter(|_| limit.allows()).count();
        assert!((10..100).contains(&allowed));
        Ok(())
    }

    #[test]
    fn a_sysctl_name_has_one_owner_at_a_time() -> Result {
        static SETTING: Setting = Setting::new(c"number", 3, 0..=9);
        let register = || Table::register(Namespace::initial(), c"net/rust_ib_test", &[&SETTING]);
        let first = register()?;
        assert_eq!(register().err(), Some(EEXIST));
        drop(first);
        assert!(register().is_ok());
        Ok(())
    }
}
