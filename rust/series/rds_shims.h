/* SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB */
/* The part of shims.c that reaches into rds.h. */

SHIM(int, rds_conn_state, (struct rds_connection *conn), return rds_conn_state(conn))
SHIM(bool, rds_conn_transition, (struct rds_connection *conn, int from, int to),
     return rds_conn_transition(conn, from, to))
SHIM(void, rds_queue_work, (struct rds_conn_path *path),
     queue_delayed_work(path->cp_wq, &path->cp_recv_w, 0))
SHIM(void, rds_forget_delay, (struct rds_conn_path *path), WRITE_ONCE(path->cp_reconnect_jiffies, 0))
SHIM(void, rds_advance_connect, (struct rds_conn_path *path),
     if (delayed_work_pending(&path->cp_conn_w)) mod_delayed_work(path->cp_wq, &path->cp_conn_w, 0))
SHIM(void, rds_requeue, (struct rds_conn_path *path, struct rds_message *message),
     scoped_guard(spinlock_irqsave, &path->cp_lock) if (test_bit(RDS_MSG_ON_CONN, &message->m_flags))
	     list_move(&message->m_conn_item, &path->cp_send_queue))
SHIM(bool, rds_has_unsent, (struct rds_conn_path *path),
     return !list_empty_careful(&path->cp_send_queue))
SHIM(void, rds_allow_ping, (struct rds_conn_path *path),
     scoped_guard(spinlock_irqsave, &path->cp_lock) path->cp_conn->c_ping_triggered = 0)
SHIM(void, rds_flush_shutdown, (struct rds_conn_path *path), flush_work(&path->cp_down_w))
SHIM(void, rds_message_discard, (struct rds_message *message),
     set_bit(RDS_MSG_FLUSH, &message->m_flags))
SHIM(bool, rds_mr_put_unless_last, (struct rds_mr *mr),
     return refcount_dec_not_one(&mr->r_kref.refcount))
SHIM(const struct in6_addr *, rds_bound_address, (struct rds_sock *socket),
     return &socket->rs_bound_addr)
SHIM(int, rds_socket_create, (struct net *net, struct socket **socket),
     return sock_create_kern(net, AF_RDS, SOCK_SEQPACKET, 0, socket))
SHIM(int, rds_socket_set_transport, (struct socket *socket, int type),
     return socket->ops->setsockopt(socket, SOL_RDS, SO_RDS_TRANSPORT, KERNEL_SOCKPTR(&type),
				    sizeof(type)))
SHIM(struct rds_transport *, rds_socket_transport, (struct socket *socket),
     return rds_sk_to_rs(socket->sk)->rs_transport)
SHIM(u32, rds_bound_scope, (struct rds_sock *socket), return socket->rs_bound_scope_id)
SHIM(void, rds_count_rdma_written, (u32 bytes), this_cpu_add(rds_stats.s_send_rdma_bytes, bytes))
SHIM(void, rds_count_rdma_read, (u32 bytes), this_cpu_add(rds_stats.s_recv_rdma_bytes, bytes))
SHIM(void, rds_count_copy_to_user, (u64 bytes), this_cpu_add(rds_stats.s_copy_to_user, bytes))
SHIM(void, rds_count_ack_required, (void), this_cpu_inc(rds_stats.s_recv_ack_required))
SHIM(void, rds_count_bad_checksum, (void), this_cpu_inc(rds_stats.s_recv_drop_bad_checksum))
SHIM(struct sock *, rds_message_socket, (struct rds_message *message),
     return message->m_rs ? rds_rs_to_sk(message->m_rs) : NULL)
SHIM(void, sock_hold, (struct sock *socket), if (socket) sock_hold(socket))
SHIM(void, sock_put, (struct sock *socket), if (socket) sock_put(socket))
