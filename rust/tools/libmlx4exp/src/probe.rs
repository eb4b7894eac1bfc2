// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! Finding the provider's state behind its objects, and checking that it is as `objects` says.
//!
//! A CQ, a QP and an SRQ are made for the purpose. Their state is compared with what the public
//! calls report, before and after the provider has posted a receive and polled it.

use crate::{
    errno::error,
    objects::{Context, Cq, Qp, Srq, WorkQueue, CQ_OFFSET, QP_OFFSET, SRQ_OFFSET},
    owned::Owned,
    verbs::*,
};
use std::{
    ffi::{c_int, c_void},
    io::Result,
    ptr,
    sync::{atomic::Ordering::Relaxed, OnceLock},
};

type NextPoll = unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int;

const WR_ID: u64 = 0x0123_4567_89ab_cdef;

static NEXT_POLL: OnceLock<NextPoll> = OnceLock::new();

/// The provider's `ibv_next_poll`. It takes no lock, and suits a plain CQ too.
pub fn their_next_poll() -> NextPoll {
    *NEXT_POLL.get().expect("a context is probed before its use")
}

/// The `State` within the allocation of a `Public`, found by the address that it starts with.
///
/// # Safety
///
/// `object` must be from `malloc`, and outlive `'a`. Any bytes must be valid for a `State`.
unsafe fn find<'a, Public, State>(object: *mut Public, first: *mut c_void) -> Option<&'a State> {
    // SAFETY: All that is read lies within the allocation.
    unsafe {
        let last = libc::malloc_usable_size(object.cast()).checked_sub(size_of::<State>())?;
        let offsets = (size_of::<Public>()..=last).step_by(align_of::<State>());
        let mut places = offsets.map(|offset| object.byte_add(offset));
        let place = places.find(|place| place.cast::<*mut c_void>().read_volatile() == first)?;
        Some(&*place.cast())
    }
}

/// # Safety
///
/// `context` must be mlx4's, and open during `'a`.
unsafe fn context_state<'a>(context: *mut ibv_context) -> Option<&'a Context> {
    // SAFETY: The provider's allocation starts with the `verbs_context`, which may have grown at
    // its front since this was compiled.
    unsafe {
        let size = shim_extended(context).as_ref()?.sz;
        let start = context.add(1).byte_sub(size);
        let needed = size + size_of::<Context>();
        (libc::malloc_usable_size(start.cast()) >= needed).then(|| Context::of(context))
    }
}

fn cq_agrees(cq: &Cq, shown: &mlx4dv_cq) -> bool {
    cq.entries.length.get() == shown.buf.length
        && (cq.number, cq.entry_size) == (shown.cqn, shown.cqe_size as u32)
        && (cq.doorbell, cq.arm_doorbell) == (shown.set_ci_db, shown.arm_db)
        && cq.flags.load(Relaxed) == Cq::EXTENDED | Cq::SINGLE_THREADED | Cq::DV_OWNED
}

fn qp_agrees(qp: &Qp, shown: &mlx4dv_qp, cap: &ibv_qp_cap) -> bool {
    let ring = |it: &WorkQueue| (it.wqes, it.wqe_shift as c_int, it.offset as c_int);
    ring(&qp.sq) == (shown.sq.wqe_cnt, shown.sq.wqe_shift, shown.sq.offset)
        && ring(&qp.rq) == (shown.rq.wqe_cnt, shown.rq.wqe_shift, shown.rq.offset)
        && (qp.sq.max_wr, qp.sq.max_sge) == (cap.max_send_wr, cap.max_send_sge)
        && (qp.rq.max_wr, qp.rq.max_sge) == (cap.max_recv_wr, cap.max_recv_sge)
        && qp.spare_wqes == qp.sq.wqes.wrapping_sub(qp.sq.max_wr)
        && qp.max_inline_data == cap.max_inline_data
        && u32::from_be(qp.signal_bits) == MLX4_WQE_CTRL_CQ_UPDATE
        && (qp.doorbell_number, qp.receive_doorbell) == (shown.doorbell_qpn, shown.rdb)
}

fn receive() -> ibv_recv_wr {
    ibv_recv_wr {
        wr_id: WR_ID,
        ..Default::default()
    }
}

/// Whether the provider's posting and polling move the indices that the library would.
///
/// # Safety
///
/// Both objects must be new and otherwise unused, and the states be theirs.
unsafe fn indices_agree(cq: *mut ibv_cq_ex, qp: *mut ibv_qp, of_cq: &Cq, of_qp: &Qp) -> bool {
    let indices = || (of_qp.rq.head.get(), of_qp.rq.tail.load(Relaxed));
    // SAFETY: The QP stays in the reset state, so the adapter touches neither queue. The `wr_id` is
    // read once the fields around its pointer have been found right.
    unsafe {
        let is_posted = shim_post_recv(qp, &mut receive(), &mut ptr::null_mut()) == 0
            && indices() == (1, 0)
            && *of_qp.rq.wr_id(0) == WR_ID;
        let end = of_cq.entries.start.get().add(of_cq.entry_size as usize);
        let entry = end.cast::<mlx4_cqe>().sub(1);
        entry.write(mlx4_cqe {
            vlan_my_qpn: (*qp).qp_num.to_be(),
            owner_sr_opcode: MLX4_RECV_OPCODE_SEND as u8,
            ..Default::default()
        });
        is_posted
            && shim_start_poll(cq, &mut ibv_poll_cq_attr::default()) == 0
            && ((*cq).wr_id, indices(), of_cq.consumer_index.get()) == (WR_ID, (1, 1), 1)
            && (of_cq.current_qp.get(), of_cq.current_entry.get()) == (qp, entry)
    }
}

/// Returns the offsets of the two states if all is as expected.
///
/// # Safety
///
/// Both objects must be mlx4's, new and otherwise unused.
unsafe fn offsets(cq: *mut ibv_cq_ex, qp: *mut ibv_qp, cap: &ibv_qp_cap) -> Option<[usize; 2]> {
    let (mut shown_cq, mut shown_qp) = (mlx4dv_cq::default(), mlx4dv_qp::default());
    let mut both = mlx4dv_obj::default();
    (both.cq.in_, both.cq.out) = (cq.cast(), &raw mut shown_cq);
    (both.qp.in_, both.qp.out) = (qp, &raw mut shown_qp);
    // SAFETY: The provider takes each object from `malloc`. No pointer in a state is followed
    // before the numbers around it have been found right.
    unsafe {
        mlx4dv_init_obj(&mut both, (MLX4DV_OBJ_CQ | MLX4DV_OBJ_QP).into());
        let of_cq: &Cq = find(cq.cast::<ibv_cq>(), shown_cq.buf.buf)?;
        let of_qp: &Qp = find(qp.cast::<ibv_qp_ex>(), shown_qp.buf.buf)?;
        let context = context_state((*qp).context)?;
        let agrees = cq_agrees(of_cq, &shown_cq)
            && qp_agrees(of_qp, &shown_qp, cap)
            && of_qp.number == (*qp).qp_num
            && context.uar.wrapping_add(MLX4_SEND_DOORBELL as usize) == shown_qp.sdb.cast()
            && context.is_consistent()
            && context.find_qp((*qp).qp_num) == qp
            && [&of_cq.lock, &of_qp.sq.lock, &of_qp.rq.lock]
                .iter()
                .all(|it| it.suits_libc())
            && ibv_qp_to_qp_ex(qp).is_null()
            && indices_agree(cq, qp, of_cq, of_qp);
        agrees.then_some([
            ptr::from_ref(of_cq).addr() - cq.addr(),
            ptr::from_ref(of_qp).addr() - qp.addr(),
        ])
    }
}

/// Returns the offset of an SRQ's state if all is as expected.
///
/// # Safety
///
/// `srq` must be mlx4's, new and otherwise unused.
unsafe fn srq_offset(srq: *mut ibv_srq) -> Option<usize> {
    let (mut shown, mut object) = (mlx4dv_srq::default(), mlx4dv_obj::default());
    (object.srq.in_, object.srq.out) = (srq, &raw mut shown);
    // SAFETY: As in `offsets`.
    unsafe {
        mlx4dv_init_obj(&mut object, MLX4DV_OBJ_SRQ.into());
        let state: &Srq = find(srq, shown.buf.buf)?;
        let numbers = [state.wqe_shift, state.head.get(), state.tail.get()];
        let agrees = numbers.map(|it| it as c_int) == [shown.wqe_shift, shown.head, shown.tail]
            && state.doorbell == shown.db
            && state.lock.suits_libc()
            && shim_post_srq_recv(srq, &mut receive(), &mut ptr::null_mut()) == 0
            && *state.wr_ids.add(shown.head as usize) == WR_ID;
        agrees.then_some(ptr::from_ref(state).addr() - srq.addr())
    }
}

/// Makes `objects` usable, once in a process. Fails with `EOPNOTSUPP` if the provider differs.
///
/// # Safety
///
/// `context` must be open and mlx4's.
pub unsafe fn run(context: *mut ibv_context) -> Result<()> {
    if NEXT_POLL.get().is_some() {
        return Ok(());
    }
    let mut cq_attr = ibv_cq_init_attr_ex {
        cqe: 1,
        comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
        flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        ..Default::default()
    };
    // SAFETY: Each object is made from valid ones, which outlive it.
    unsafe {
        let pd = Owned::new(ibv_alloc_pd(context), ibv_dealloc_pd)?;
        let extended = shim_create_cq_ex(context, &mut cq_attr);
        let cq = Owned::new(extended.cast(), ibv_destroy_cq)?;
        let mut attr = ibv_qp_init_attr {
            send_cq: cq.0,
            recv_cq: cq.0,
            qp_type: IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // The sizes differ, so that no field can pass for another.
        (attr.cap.max_recv_wr, attr.cap.max_recv_sge) = (8, 1);
        let qp = Owned::new(ibv_create_qp(pd.0, &mut attr), ibv_destroy_qp)?;
        let mut shared = ibv_srq_init_attr::default();
        (shared.attr.max_wr, shared.attr.max_sge) = (2, 1);
        let srq = Owned::new(ibv_create_srq(pd.0, &mut shared), ibv_destroy_srq)?;
        let found = offsets(extended, qp.0, &attr.cap).zip(srq_offset(srq.0));
        let (Some(([of_cq, of_qp], of_srq)), Some(next_poll)) = (found, (*extended).next_poll)
        else {
            return error(libc::EOPNOTSUPP);
        };
        CQ_OFFSET.store(of_cq, Relaxed);
        QP_OFFSET.store(of_qp, Relaxed);
        SRQ_OFFSET.store(of_srq, Relaxed);
        NEXT_POLL.get_or_init(|| next_poll);
    }
    Ok(())
}
