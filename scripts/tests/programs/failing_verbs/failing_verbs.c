// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Stands between the RDS transports and a guest's drivers, and fails a
 * chosen call. Writing N to `countdown` fails the Nth call from then on of the
 * verb named in `verb`, or of any verb if that is "any". It cannot be unloaded.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static atomic_t countdown;
module_param_named(countdown, countdown.counter, int, 0644);

static char verb[32] = "any";
module_param_string(verb, verb, sizeof(verb), 0644);

static char failed[32];
module_param_string(failed, failed, sizeof(failed), 0444);

static struct ib_device_ops drivers[32];
#define OPS(device) drivers[(device)->index % ARRAY_SIZE(drivers)]
#define DRIVER(object) OPS((object)->device)

static bool fails(const char *name, const struct rdma_restrack_entry *object)
{
	const char *owner = object->kern_name;

	if (!atomic_read(&countdown) || !owner)
		return false;
	if (strcmp(owner, "rust_ib") && strcmp(owner, "rds_rdma"))
		return false;
	if (!sysfs_streq(verb, "any") && !sysfs_streq(verb, name))
		return false;
	if (atomic_dec_if_positive(&countdown))
		return false;
	strscpy(failed, name);
	return true;
}

#define VERBS(each) \
	each(int, alloc_pd, pd, -ENOMEM, (struct ib_pd *pd, struct ib_udata *udata), (pd, udata)) \
	each(int, create_cq, cq, -ENOMEM, \
	     (struct ib_cq *cq, const struct ib_cq_init_attr *attr, \
	      struct uverbs_attr_bundle *bundle), (cq, attr, bundle)) \
	each(int, poll_cq, cq, -EIO, (struct ib_cq *cq, int most, struct ib_wc *wc), \
	     (cq, most, wc)) \
	each(int, req_notify_cq, cq, -EIO, (struct ib_cq *cq, enum ib_cq_notify_flags flags), \
	     (cq, flags)) \
	each(int, create_qp, qp, -ENOMEM, \
	     (struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata), \
	     (qp, attr, udata)) \
	each(int, modify_qp, qp, -EIO, \
	     (struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata), \
	     (qp, attr, mask, udata)) \
	each(int, post_send, qp, (*bad = wr, -EIO), \
	     (struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad), \
	     (qp, wr, bad)) \
	each(int, post_recv, qp, (*bad = wr, -EIO), \
	     (struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad), \
	     (qp, wr, bad)) \
	each(struct ib_mr *, alloc_mr, pd, ERR_PTR(-ENOMEM), \
	     (struct ib_pd *pd, enum ib_mr_type type, u32 pages), (pd, type, pages)) \
	each(int, map_mr_sg, mr->pd, -ENOMEM, \
	     (struct ib_mr *mr, struct scatterlist *list, int count, unsigned int *offset), \
	     (mr, list, count, offset))

#define DEFINE(type, name, object, error, parameters, arguments) \
	static type failing_##name parameters \
	{ \
		return fails(#name, &(object)->res) ? (error) : DRIVER(object).name arguments; \
	}

VERBS(DEFINE)

static bool has_write(const struct ib_send_wr *wr)
{
	while (wr && wr->opcode != IB_WR_RDMA_WRITE)
		wr = wr->next;
	return wr;
}

static void report_fatal(struct ib_qp *qp)
{
	struct ib_event event = {
		.device = qp->device,
		.element.qp = qp,
		.event = IB_EVENT_QP_FATAL,
	};

	qp->event_handler(&event, qp->qp_context);
}

/*
 * A chain can also fail for its RDMA WRITE, or after its first request, or be
 * met with a fatal event of its QP.
 * Soft-RoCE's user doorbell is an empty one.
 */
static int failing_post_chain(struct ib_qp *qp, const struct ib_send_wr *wr,
			      const struct ib_send_wr **bad)
{
	struct ib_send_wr *first = (struct ib_send_wr *)wr;
	struct ib_send_wr *rest = first ? first->next : NULL;
	int error;

	if (sysfs_streq(verb, "qp_event") && fails("qp_event", &qp->res))
		report_fatal(qp);
	if (has_write(wr) && fails("post_write", &qp->res)) {
		*bad = wr;
		return -EIO;
	}
	if (!rest || !fails("post_chain", &qp->res))
		return failing_post_send(qp, wr, bad);
	first->next = NULL;
	error = DRIVER(qp).post_send(qp, first, bad);
	first->next = rest;
	if (!error)
		*bad = rest;
	return error ?: -EIO;
}

#define REPLACE(type, name, ...) device->ops.name = failing_##name;

static int add(struct ib_device *device)
{
	OPS(device) = device->ops;
	VERBS(REPLACE)
	device->ops.post_send = failing_post_chain;
	return 0;
}

static struct ib_client client = { .name = "failing_verbs", .add = add };

static int __init start(void)
{
	return ib_register_client(&client);
}
module_init(start);

MODULE_DESCRIPTION("Fails a chosen verbs call of an RDS transport");
MODULE_LICENSE("Dual BSD/GPL");
