/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR Linux-OpenIB */
/*
 * What /dev/infiniband/rust_umadN offers beyond <rdma/ib_user_mad.h>.
 *
 * On ib_umad's nodes these ioctls fail with ENOTTY. The layouts are the same
 * for 32-bit and 64-bit callers. Reserved fields and unknown flags must be 0,
 * or the call fails with EINVAL and does nothing.
 */

#ifndef RUST_IB_MAD_H
#define RUST_IB_MAD_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* The ioctl type of the InfiniBand subsystem. */
#define RUST_IB_MAD_IOCTL_MAGIC 0x1b

/* One call moves at most this many messages, whatever its count. */
#define RUST_IB_MAD_BATCH_MAX 1024

/* From the start of a record of this length to the start of the next. */
#define RUST_IB_MAD_RECORD_SPAN(length) (((length) + 7) & ~7UL)

/* Fail with EAGAIN rather than wait, as if the file had O_NONBLOCK. */
#define RUST_IB_MAD_BATCH_DONTWAIT (1U << 0)

/**
 * struct rust_ib_mad_batch - many messages in one buffer
 * @buffer: the address of the first record
 * @size: the bytes at @buffer
 * @count: the records to send, or the most to receive
 * @flags: RUST_IB_MAD_BATCH_*
 * @reserved: 0
 *
 * A record is what one write() takes or one read() gives: the file's header and
 * then a MAD. The header's length field holds the size of both together.
 *
 * Records are moved in order, up to the first that cannot be moved at once.
 * The ioctl returns how many were moved; the others are neither sent nor taken
 * from the queue. Only for the first record does it wait or fail, and then as
 * write() or read() would. So a call that starts at the record where the last
 * one stopped tells why it stopped.
 */
struct rust_ib_mad_batch {
	__aligned_u64 buffer;
	__u32 size;
	__u32 count;
	__u32 flags;
	__u32 reserved[3];
};

/* A size that suits a manager which limits its own requests and reads promptly. */
#define RUST_IB_MAD_QUEUE_SUGGESTED 256
#define RUST_IB_MAD_QUEUE_MAX 262144

/**
 * struct rust_ib_mad_queues - the sizes of a file's queues, in messages
 * @qp0_send: sends in progress on QP0, and their unread replies and timeouts
 * @qp0_receive: other unread messages from QP0, such as traps
 * @qp1_send: as @qp0_send, for QP1
 * @qp1_receive: as @qp0_receive, for QP1
 * @flags: none is defined
 * @reserved: 0
 *
 * A size of 0 restores the default, which is a bound in bytes. Shrinking a queue
 * discards nothing.
 */
struct rust_ib_mad_queues {
	__u32 qp0_send;
	__u32 qp0_receive;
	__u32 qp1_send;
	__u32 qp1_receive;
	__u32 flags;
	__u32 reserved[3];
};

#define RUST_IB_MAD_SEND_BATCH _IOW(RUST_IB_MAD_IOCTL_MAGIC, 0xc0, struct rust_ib_mad_batch)
#define RUST_IB_MAD_RECEIVE_BATCH _IOW(RUST_IB_MAD_IOCTL_MAGIC, 0xc1, struct rust_ib_mad_batch)
#define RUST_IB_MAD_SET_QUEUES _IOW(RUST_IB_MAD_IOCTL_MAGIC, 0xc2, struct rust_ib_mad_queues)

#endif /* RUST_IB_MAD_H */
