// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! A check of inline receive: a queue pair sends to itself, with the plain verbs.

use crate::{calls::mlx4exp_create_qp, errno::checked, owned::Owned, verbs::*};
use std::{
    ffi::{c_int, c_uint, CStr},
    io::{Error, Result},
    ptr, slice, thread,
    time::{Duration, Instant},
};

const HALF: usize = 2048;
const UNTOUCHED: u8 = 0xee;
const TIMEOUT: Duration = Duration::from_secs(10);

fn open(name: &str) -> Result<Owned<ibv_context>> {
    let mut count = 0;
    // SAFETY: The list has `count` devices, and an open one outlives it.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return Err(Error::last_os_error());
        }
        let mut devices = slice::from_raw_parts(list, count as usize).iter();
        let found =
            devices.find(|&&it| CStr::from_ptr((*it).name.as_ptr()).to_bytes() == name.as_bytes());
        let context = match found {
            Some(&device) => Owned::new(ibv_open_device(device), ibv_close_device),
            None => Err(Error::other(
                "libibverbs does not list it; is ibverbs-providers installed?",
            )),
        };
        ibv_free_device_list(list);
        context
    }
}

fn connect_to_itself(qp: &Owned<ibv_qp>, port: u8, lid: u16) -> Result<()> {
    let mut attr = ibv_qp_attr {
        port_num: port,
        path_mtu: IBV_MTU_1024,
        // SAFETY: The QP is valid.
        dest_qp_num: unsafe { (*qp.0).qp_num },
        min_rnr_timer: 12,
        timeout: 18,
        retry_cnt: 3,
        rnr_retry: 3,
        ..Default::default()
    };
    (attr.ah_attr.dlid, attr.ah_attr.port_num) = (lid, port);
    let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    let steps: [(_, c_uint); 3] = [
        (
            IBV_QPS_INIT,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        ),
        (
            IBV_QPS_RTR,
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | receiving,
        ),
        (
            IBV_QPS_RTS,
            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries,
        ),
    ];
    steps.into_iter().try_for_each(|(state, fields)| {
        attr.qp_state = state;
        // SAFETY: The QP is valid.
        checked(unsafe { ibv_modify_qp(qp.0, &mut attr, (IBV_QP_STATE | fields) as c_int) })
    })
}

fn complete(cq: &Owned<ibv_cq>) -> Result<ibv_wc> {
    let (mut completion, deadline) = (ibv_wc::default(), Instant::now() + TIMEOUT);
    // SAFETY: The queue is valid, and there is room for one.
    while unsafe { shim_poll_cq(cq.0, 1, &mut completion) } != 1 {
        if Instant::now() > deadline {
            return Err(Error::other("a work request did not complete"));
        }
        thread::sleep(Duration::from_millis(1));
    }
    match completion.status {
        IBV_WC_SUCCESS => Ok(completion),
        status => Err(Error::other(format!("a completion has status {status}"))),
    }
}

/// Checks that the largest size is granted, and that messages within it bypass their buffers and
/// longer ones do not. `lid` is the address of `port`. Returns that size.
pub fn check(device: &str, port: u8, lid: u16) -> Result<u32> {
    let most = exp_node::query(device.as_bytes())?.inline_recv_sz;
    // The first half is sent, and the second receives.
    let mut memory: Vec<u8> = (0..2 * HALF).map(|at| (at % 199) as u8).collect();
    let pattern = memory[..HALF].to_vec();
    let start = memory.as_mut_ptr();
    let context = open(device)?;

    // SAFETY: Each object is made from valid ones, which outlive it, as `memory` does. The second
    // half is touched only through `start`, and only while no receive is under way.
    unsafe {
        let pd = Owned::new(ibv_alloc_pd(context.0), ibv_dealloc_pd)?;
        let mr = ibv_reg_mr(
            pd.0,
            start.cast(),
            2 * HALF,
            IBV_ACCESS_LOCAL_WRITE as c_int,
        );
        let mr = Owned::new(mr, ibv_dereg_mr)?;
        let queue = || ibv_create_cq(context.0, 4, ptr::null_mut(), ptr::null_mut(), 0);
        let sends = Owned::new(queue(), ibv_destroy_cq)?;
        let receives = Owned::new(queue(), ibv_destroy_cq)?;
        let mut attr = ibv_qp_init_attr_ex {
            send_cq: sends.0,
            recv_cq: receives.0,
            qp_type: IBV_QPT_RC,
            sq_sig_all: 1,
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd: pd.0,
            ..Default::default()
        };
        (attr.cap.max_send_wr, attr.cap.max_send_sge) = (2, 1);
        (attr.cap.max_recv_wr, attr.cap.max_recv_sge) = (2, 1);
        let mut granted = most;
        let qp = mlx4exp_create_qp(context.0, &mut attr, &mut granted);
        let qp = Owned::new(qp, ibv_destroy_qp)?;
        if granted != most || granted as usize >= HALF {
            return Err(Error::other(format!(
                "{granted} bytes were granted, of {most}"
            )));
        }
        connect_to_itself(&qp, port, lid)?;

        let sge = |offset: usize, length| ibv_sge {
            addr: start.add(offset) as u64,
            length,
            lkey: (*mr.0).lkey,
        };
        for length in [1, 32, granted, granted + 1, HALF as u32] {
            start.add(HALF).write_bytes(UNTOUCHED, HALF);
            let (mut from, mut to) = (sge(0, length), sge(HALF, HALF as u32));
            let mut receive = ibv_recv_wr {
                sg_list: &mut to,
                num_sge: 1,
                ..Default::default()
            };
            checked(shim_post_recv(qp.0, &mut receive, &mut ptr::null_mut()))?;
            let mut send = ibv_send_wr {
                sg_list: &mut from,
                num_sge: 1,
                opcode: IBV_WR_SEND,
                ..Default::default()
            };
            checked(shim_post_send(qp.0, &mut send, &mut ptr::null_mut()))?;

            // The send completes once the message is in place, and only polling copies it out.
            complete(&sends)?;
            let was_inline = start.add(HALF).read_volatile() == UNTOUCHED;
            let received = complete(&receives)?.byte_len as usize;
            let found = slice::from_raw_parts(start.add(HALF), received.min(HALF));
            if found != &pattern[..length as usize] {
                return Err(Error::other(format!(
                    "a message of {length} bytes arrived changed"
                )));
            }
            if was_inline != (length <= granted) {
                let how = if was_inline {
                    "inline"
                } else {
                    "in its buffer"
                };
                return Err(Error::other(format!(
                    "a message of {length} bytes arrived {how}"
                )));
            }
        }
        Ok(granted)
    }
}
