// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

/*
 * Inline functions and macros, which bindgen cannot bind, as one-line functions.
 * This file is also bindgen's input.
 */

#include "headers.h"

#define SHIM(type, name, parameters, body) type rust_ib_##name parameters { body; }

/* Verbs */
SHIM(struct ib_pd *, alloc_pd, (struct ib_device *device), return ib_alloc_pd(device, 0))
SHIM(void, dealloc_pd, (struct ib_pd *pd), ib_dealloc_pd(pd))
SHIM(struct ib_cq *, create_cq,
     (struct ib_device *device, ib_comp_handler handler, void (*on_event)(struct ib_event *, void *),
      void *context, const struct ib_cq_init_attr *attr),
     return ib_create_cq(device, handler, on_event, context, attr))
SHIM(void, destroy_cq, (struct ib_cq *cq), ib_destroy_cq(cq))
SHIM(int, poll_cq, (struct ib_cq *cq, int most, struct ib_wc *wc), return ib_poll_cq(cq, most, wc))
SHIM(int, req_notify_cq, (struct ib_cq *cq, enum ib_cq_notify_flags flags),
     return ib_req_notify_cq(cq, flags))
SHIM(struct ib_qp *, create_qp, (struct ib_pd *pd, struct ib_qp_init_attr *attr),
     return ib_create_qp(pd, attr))
SHIM(int, destroy_qp, (struct ib_qp *qp), return ib_destroy_qp(qp))
SHIM(int, post_send,
     (struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad_wr),
     return ib_post_send(qp, wr, bad_wr))
SHIM(int, post_recv, (struct ib_qp *qp, const struct ib_recv_wr *wr),
     return ib_post_recv(qp, wr, NULL))
SHIM(int, dereg_mr, (struct ib_mr *mr), return ib_dereg_mr(mr))
SHIM(void, cancel_delayed_work, (struct delayed_work *work), cancel_delayed_work(work))
SHIM(bool, dma_need_unmap, (struct ib_device *device),
     return !ib_uses_virt_dma(device) && dma_need_unmap(device->dma_device))
SHIM(void, update_key, (struct ib_mr *mr, u8 key), ib_update_fast_reg_key(mr, key))
SHIM(enum rdma_ah_attr_type, ah_type, (struct ib_device *device, u32 port),
     return rdma_ah_find_type(device, port))
SHIM(bool, is_grh_required, (struct ib_device *device, u32 port),
     return rdma_is_grh_required(device, port))

/* Devices */
SHIM(enum rdma_driver_id, driver_id, (const struct ib_device *device), return device->ops.driver_id)
SHIM(int, device_node, (struct ib_device *device), return ibdev_to_node(device))
SHIM(bool, uses_virt_dma, (struct ib_device *device), return ib_uses_virt_dma(device))
SHIM(bool, device_is_visible, (const struct ib_device *device),
     return rdma_dev_access_netns(device, current->nsproxy->net_ns))
SHIM(const struct mlx4_caps *, mlx4_caps, (const struct ib_device *device),
     return &((struct mlx4_dev_persistent *)dev_get_drvdata(device->dev.parent))->dev->caps)
SHIM(int, mlx4_mtt_quota, (const struct ib_device *device),
     return ((struct mlx4_dev_persistent *)dev_get_drvdata(device->dev.parent))->dev->quotas.mtt)

/* DMA */
SHIM(u64, dma_map_page,
     (struct ib_device *device, struct page *page, unsigned long offset, size_t size,
      enum dma_data_direction direction),
     return ib_dma_map_page(device, page, offset, size, direction))
SHIM(void, dma_unmap_page,
     (struct ib_device *device, u64 address, size_t size, enum dma_data_direction direction),
     ib_dma_unmap_page(device, address, size, direction))
SHIM(u64, dma_map_single,
     (struct ib_device *device, void *memory, size_t size, enum dma_data_direction direction),
     return ib_dma_map_single(device, memory, size, direction))
SHIM(void, dma_unmap_without_sync,
     (struct ib_device *device, u64 address, size_t size, enum dma_data_direction direction),
     if (!ib_uses_virt_dma(device))
	     dma_unmap_single_attrs(device->dma_device, address, size, direction,
				    DMA_ATTR_SKIP_CPU_SYNC))
SHIM(int, dma_map_sg,
     (struct ib_device *device, struct scatterlist *list, int count,
      enum dma_data_direction direction, unsigned long attributes),
     return ib_dma_map_sg_attrs(device, list, count, direction, attributes))
SHIM(void, dma_unmap_sg,
     (struct ib_device *device, struct scatterlist *list, int count,
      enum dma_data_direction direction, unsigned long attributes),
     ib_dma_unmap_sg_attrs(device, list, count, direction, attributes))
SHIM(unsigned int, sg_dma_len, (struct scatterlist *entry), return sg_dma_len(entry))
SHIM(void, set_sg_dma_len, (struct scatterlist *entry, unsigned int length),
     sg_dma_len(entry) = length)
SHIM(bool, dma_need_sync, (struct ib_device *device, u64 address),
     return !ib_uses_virt_dma(device) && dma_need_sync(device->dma_device, address))
SHIM(int, dma_mapping_error, (struct ib_device *device, u64 address),
     return ib_dma_mapping_error(device, address))
SHIM(void, dma_sync_for_cpu,
     (struct ib_device *device, u64 address, size_t size, enum dma_data_direction direction),
     ib_dma_sync_single_for_cpu(device, address, size, direction))
SHIM(void, dma_sync_for_device,
     (struct ib_device *device, u64 address, size_t size, enum dma_data_direction direction),
     ib_dma_sync_single_for_device(device, address, size, direction))
SHIM(int, dma_cache_alignment, (void), return max(dma_get_cache_alignment(), cache_line_size()))

/* Connection manager and addresses */
SHIM(struct rdma_cm_id *, create_id,
     (struct net *net, rdma_cm_event_handler handler, void *context, enum rdma_ucm_port_space space),
     return rdma_create_id(net, handler, context, space, IB_QPT_RC))
SHIM(struct sockaddr_ib, sockaddr_ib, (struct ib_addr gid, u16 pkey, u16 port),
     return ((struct sockaddr_ib){ .sib_family = AF_IB, .sib_pkey = htons(pkey), .sib_addr = gid,
				   .sib_sid = cpu_to_be64(RDMA_IB_IP_PS_IB | port),
				   .sib_sid_mask = cpu_to_be64(U64_MAX) }))
SHIM(u32, path_slid, (struct sa_path_rec *path), return be32_to_cpu(sa_path_get_slid(path)))
SHIM(u32, path_dlid, (struct sa_path_rec *path), return be32_to_cpu(sa_path_get_dlid(path)))
SHIM(void, path_set_lids, (struct sa_path_rec *path, u16 slid, u16 dlid),
     sa_path_set_slid(path, slid); sa_path_set_dlid(path, dlid))
SHIM(int, gid_table_length, (struct ib_device *device, u32 port),
     return device->port_data[port].immutable.gid_tbl_len)
SHIM(bool, netdev_has_subnet, (struct net_device *netdev, __be32 own, __be32 other),
     return __in_dev_get_rcu(netdev) &&
	    inet_confirm_addr(dev_net(netdev), __in_dev_get_rcu(netdev), other, own, RT_SCOPE_HOST))
SHIM(struct net_device *, netdev_by_index_rcu, (struct net *net, int index),
     return dev_get_by_index_rcu(net, index))
SHIM(bool, netdev_has_ipv6, (const struct net_device *netdev, const struct in6_addr *address),
     return IS_ENABLED(CONFIG_IPV6) && ipv6_chk_addr(dev_net(netdev), address, netdev, 1))
SHIM(int, netdev_index, (const struct net *net, const struct net_device *netdev),
     return net_eq(dev_net(netdev), net) ? netdev->ifindex : 0)
SHIM(bool, netdev_is_ipoib, (const struct net_device *netdev),
     return netdev->type == ARPHRD_INFINIBAND)
SHIM(struct net_device *, ifa_netdev, (const struct in_ifaddr *ifa), return ifa->ifa_dev->dev)
SHIM(__be32, ifa_address, (const struct in_ifaddr *ifa), return ifa->ifa_local)
SHIM(struct net_device *, ifa6_netdev, (const struct inet6_ifaddr *ifa), return ifa->idev->dev)
SHIM(const struct in6_addr *, ifa6_address, (const struct inet6_ifaddr *ifa), return &ifa->addr)
SHIM(struct net_device *, neigh_netdev, (const struct neighbour *neigh), return neigh->dev)
SHIM(int, neigh_family, (const struct neighbour *neigh), return neigh->tbl->family)
SHIM(const void *, neigh_key, (const struct neighbour *neigh), return neigh->primary_key)
SHIM(bool, neigh_is_valid, (const struct neighbour *neigh),
     return !neigh->dead && (READ_ONCE(neigh->nud_state) & NUD_VALID))
SHIM(void, neigh_hardware_address, (char *to, const struct neighbour *neigh),
     neigh_ha_snapshot(to, neigh, neigh->dev))

/* Management datagrams */
SHIM(u32, start_port, (const struct ib_device *device), return rdma_start_port(device))
SHIM(u32, end_port, (const struct ib_device *device), return rdma_end_port(device))
SHIM(bool, cap_ib_mad, (const struct ib_device *device, u32 port),
     return rdma_cap_ib_mad(device, port))
SHIM(bool, cap_ib_smi, (const struct ib_device *device, u32 port),
     return rdma_cap_ib_smi(device, port))
SHIM(struct device *, device_parent, (const struct ib_device *device), return device->dev.parent)
SHIM(enum rdma_ah_attr_type, ah_find_type, (struct ib_device *device, u32 port),
     return rdma_ah_find_type(device, port))
SHIM(void, ah_set_dlid, (struct rdma_ah_attr *attr, u32 lid), rdma_ah_set_dlid(attr, lid))
SHIM(void, ah_set_path_bits, (struct rdma_ah_attr *attr, u8 bits),
     rdma_ah_set_path_bits(attr, bits))
SHIM(void, ah_set_grh,
     (struct rdma_ah_attr *attr, union ib_gid *gid, u32 flow, u8 index, u8 hops, u8 class),
     rdma_ah_set_grh(attr, gid, flow, index, hops, class))
SHIM(void, destroy_ah, (struct ib_ah *ah), rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE))

/* Character devices */
SHIM(void, sysfs_attr_init, (void *attribute), sysfs_attr_init((struct attribute *)attribute))
SHIM(size_t, index_nospec, (size_t index, size_t size), return array_index_nospec(index, size))

/* Netlink */
SHIM(struct nlattr *, nla_nest_start, (struct sk_buff *skb, int type),
     return nla_nest_start(skb, type))
SHIM(void, nla_nest_end, (struct sk_buff *skb, struct nlattr *start), nla_nest_end(skb, start))
SHIM(void, genlmsg_end, (struct sk_buff *skb, void *header), genlmsg_end(skb, header))
SHIM(void, genlmsg_cancel, (struct sk_buff *skb, void *header), genlmsg_cancel(skb, header))

#ifdef CONFIG_RUST_IB_RDS
#include "rds_shims.h"
#endif

/* Memory */
SHIM(struct page *, sg_page, (struct scatterlist *entry), return sg_page(entry))
SHIM(void, sg_init_table, (struct scatterlist *list, unsigned int count), sg_init_table(list, count))
SHIM(void, sg_set_page, (struct scatterlist *entry, struct page *page, unsigned int length),
     sg_set_page(entry, page, length, 0))
SHIM(void, sg_get_page, (struct scatterlist *entry, struct page *page),
     get_page(page); sg_set_page(entry, page, PAGE_SIZE, 0))
SHIM(void, sg_put_page, (struct scatterlist *entry), put_page(sg_page(entry)))
SHIM(void *, page_address, (struct page *page), return page_address(page))
SHIM(struct page *, virt_to_page, (const void *address), return virt_to_page(address))
SHIM(int, page_ref_count, (const struct page *page), return page_ref_count(page))
SHIM(void, page_ref_inc, (struct page *page), page_ref_inc(page))
SHIM(void, get_page, (struct page *page), get_page(page))
SHIM(void, put_page, (struct page *page), put_page(page))
SHIM(struct kmem_cache *, create_cache,
     (const char *name, unsigned int size, unsigned int align, unsigned int user_offset,
      unsigned int user_size, void (*constructor)(void *)),
     return kmem_cache_create_usercopy(name, size, align, SLAB_HWCACHE_ALIGN, user_offset,
				       user_size, constructor))
SHIM(void *, cache_alloc_atomic, (struct kmem_cache *cache),
     return kmem_cache_alloc(cache, GFP_ATOMIC | __GFP_NOWARN))
SHIM(struct page *, alloc_pages_nowait, (int node, unsigned int order),
     return alloc_pages_node(node, GFP_NOWAIT | __GFP_ZERO, order))
SHIM(struct page *, alloc_pages_noretry, (int node, unsigned int order),
     return alloc_pages_node(node, GFP_KERNEL | __GFP_ZERO | __GFP_NORETRY | __GFP_NOWARN, order))
SHIM(struct page *, alloc_pages_mayfail, (int node, unsigned int order),
     return alloc_pages_node(node, GFP_KERNEL | __GFP_ZERO | __GFP_RETRY_MAYFAIL | __GFP_NOWARN,
			     order))
SHIM(struct shrinker *, shrinker_alloc, (const char *name), return shrinker_alloc(0, "%s", name))
SHIM(unsigned long, totalram_pages, (void), return totalram_pages())

/* Users */
SHIM(struct user_namespace *, current_user_ns, (void), return current_user_ns())
SHIM(struct user_namespace *, user_ns_parent, (struct user_namespace *ns), return ns->parent)
SHIM(u32, user_ns_owner, (struct user_namespace *ns), return __kuid_val(ns->owner))

/* Deferred work, locks and waiting */
SHIM(void, init_delayed_work, (struct delayed_work *work, work_func_t function),
     INIT_DELAYED_WORK(work, function))
SHIM(void, set_work_class,
     (struct delayed_work *work, const char *name, struct lock_class_key *key),
     lockdep_init_map(&work->work.lockdep_map, name, key, 0))
SHIM(void, might_flush, (struct delayed_work *work),
     lock_map_acquire(&work->work.lockdep_map); lock_map_release(&work->work.lockdep_map))
SHIM(void, queue_delayed_work, (struct delayed_work *work, unsigned long delay),
     queue_delayed_work(system_dfl_wq, work, delay))
SHIM(void, mod_delayed_work, (struct delayed_work *work, unsigned long delay),
     mod_delayed_work(system_dfl_wq, work, delay))
SHIM(void, init_work, (struct work_struct *work, work_func_t function), INIT_WORK(work, function))
SHIM(void, queue_bh_work, (struct work_struct *work), queue_work(system_bh_wq, work))
SHIM(void, init_completion, (struct completion *completion), init_completion(completion))
SHIM(bool, may_sleep, (void), return preemptible() && !rcu_preempt_depth())
SHIM(void, timer_setup, (struct timer_list *timer, void (*function)(struct timer_list *)),
     timer_setup(timer, function, 0))
SHIM(void, timer_next_jiffy, (struct timer_list *timer), timer_reduce(timer, jiffies + 1))
SHIM(void, timer_cancel, (struct timer_list *timer), if (timer_pending(timer)) timer_delete(timer))
SHIM(void, spin_lock_bh, (spinlock_t *lock), spin_lock_bh(lock))
SHIM(void, spin_unlock_bh, (spinlock_t *lock), spin_unlock_bh(lock))
SHIM(bool, spin_trylock_bh, (spinlock_t *lock), return spin_trylock_bh(lock))
SHIM(unsigned long, spin_lock_irqsave, (spinlock_t *lock, unsigned long flags),
     spin_lock_irqsave(lock, flags); return flags)
SHIM(void, spin_unlock_irqrestore, (spinlock_t *lock, unsigned long flags),
     spin_unlock_irqrestore(lock, flags))
SHIM(bool, spin_trylock_irqsave, (spinlock_t *lock, unsigned long *flags),
     return spin_trylock_irqsave(lock, *flags))
SHIM(void, synchronize_rcu, (void), synchronize_rcu())
SHIM(void, synchronize_rcu_tasks, (void), synchronize_rcu_tasks())
SHIM(void, wait_for_zero, (atomic64_t *count),
     wait_var_event(count, !atomic64_read_acquire(count)))
SHIM(void, decrement_and_wake, (atomic64_t *count),
     if (atomic64_dec_and_test(count)) wake_up_var(count))
SHIM(void, list_add_tail, (struct list_head *item, struct list_head *list),
     list_add_tail(item, list))
SHIM(void, list_del, (struct list_head *item), list_del(item))

/* Counters, clocks and logging */
SHIM(u64 __percpu *, alloc_counters, (size_t count),
     return __alloc_percpu(count * sizeof(u64), __alignof__(u64)))
SHIM(void, free_counters, (u64 __percpu *counters), free_percpu(counters))
SHIM(void, add_to_counter, (u64 __percpu *counter, u64 amount), this_cpu_add(*counter, amount))
SHIM(u64, read_counter, (u64 __percpu *counter, unsigned int cpu),
     return cpu_possible(cpu) ? READ_ONCE(*per_cpu_ptr(counter, cpu)) : 0)
SHIM(u64, random_u64, (void), return get_random_u64())
SHIM(u64, siphash, (const void *data, size_t length, u64 low, u64 high),
     return __siphash_unaligned(data, length, &(siphash_key_t){ { low, high } }))
SHIM(u64, local_clock, (void), return local_clock())
SHIM(unsigned int, refcount_read, (const refcount_t *count), return refcount_read(count))
SHIM(void, ratelimit_init, (struct ratelimit_state *state, int seconds, int burst),
     ratelimit_state_init(state, seconds * HZ, burst))
SHIM(void, ratelimit_hush, (struct ratelimit_state *state),
     ratelimit_set_flags(state, RATELIMIT_MSG_ON_RELEASE))
SHIM(bool, ratelimit, (struct ratelimit_state *state), return ___ratelimit(state, "rust_ib"))
SHIM(const char *, module_name, (struct module *module), return module->name)
SHIM(int, notifier_from_errno, (int error), return notifier_from_errno(error))
SHIM(bool, module_get, (void), return try_module_get(THIS_MODULE))
SHIM(void, module_put, (void), module_put(THIS_MODULE))
#ifdef CONFIG_MODULE_UNLOAD
/* The loader has a reference of its own until the module is live. */
SHIM(bool, module_in_use, (void),
     return module_refcount(THIS_MODULE) > (THIS_MODULE->state == MODULE_STATE_COMING))
#else
SHIM(bool, module_in_use, (void), return THIS_MODULE->state != MODULE_STATE_COMING)
#endif
