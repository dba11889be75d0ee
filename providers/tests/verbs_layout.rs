//! The committed libibverbs declarations agree with this machine's C headers.

mod layout;

use farside_providers::verbs::sys;
use layout::{Layout, check_constants, check_struct};

const HEADERS: &[&str] = &["infiniband/verbs.h"];

#[test]
fn structs_match_the_headers() {
    let mut layout = Layout::of_headers(HEADERS);
    check_struct!(layout, sys::ibv_device, "struct ibv_device": transport_type, name);
    check_struct!(layout, sys::ibv_context, "struct ibv_context": ops, async_fd, abi_compat);
    check_struct!(layout, sys::ibv_async_event, "struct ibv_async_event": event_type);
    check_struct!(layout, sys::ibv_parent_domain_init_attr, "struct ibv_parent_domain_init_attr":
        pd, td);
    check_struct!(layout, sys::ibv_context_ops, "struct ibv_context_ops":
        poll_cq, req_notify_cq, post_srq_recv, post_send, post_recv);
    check_struct!(layout, sys::ibv_device_attr, "struct ibv_device_attr":
        max_qp, max_qp_wr, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom, atomic_cap, phys_port_cnt);
    check_struct!(layout, sys::ibv_gid, "union ibv_gid": raw);
    check_struct!(layout, sys::ibv_gid_entry, "struct ibv_gid_entry":
        gid, gid_index, port_num, gid_type);
    check_struct!(layout, sys::ibv_mr, "struct ibv_mr": addr, lkey, rkey);
    check_struct!(layout, sys::ibv_comp_channel, "struct ibv_comp_channel": fd);
    check_struct!(layout, sys::ibv_srq_attr, "struct ibv_srq_attr": max_wr, max_sge, srq_limit);
    check_struct!(layout, sys::ibv_srq_init_attr, "struct ibv_srq_init_attr": attr);
    check_struct!(layout, sys::ibv_qp, "struct ibv_qp": qp_num);
    check_struct!(layout, sys::ibv_qp_cap, "struct ibv_qp_cap":
        max_send_wr, max_send_sge, max_inline_data);
    check_struct!(layout, sys::ibv_qp_init_attr, "struct ibv_qp_init_attr":
        send_cq, recv_cq, srq, cap, qp_type, sq_sig_all);
    check_struct!(layout, sys::ibv_global_route, "struct ibv_global_route":
        dgid, sgid_index, hop_limit, traffic_class);
    check_struct!(layout, sys::ibv_ah_attr, "struct ibv_ah_attr": grh, dlid, sl, is_global, port_num);
    check_struct!(layout, sys::ibv_qp_attr, "struct ibv_qp_attr":
        qp_state, path_mtu, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
        max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry);
    check_struct!(layout, sys::ibv_sge, "struct ibv_sge": addr, length, lkey);
    check_struct!(layout, sys::ibv_recv_wr, "struct ibv_recv_wr": wr_id, next, sg_list, num_sge);
    check_struct!(layout, sys::ibv_send_wr, "struct ibv_send_wr":
        wr_id, next, sg_list, num_sge, opcode, send_flags, wr);
    check_struct!(layout, sys::ibv_wc, "struct ibv_wc": wr_id, status, vendor_err, byte_len);

    macro_rules! check_nested {
        ($name:ident: $($($field:ident).+),+) => {$(layout.expect(
            &format!("offsetof(struct {}, {})", stringify!($name), stringify!($($field).+)),
            std::mem::offset_of!(sys::$name, $($field).+) as u64,
        );)+};
    }
    check_nested!(ibv_send_wr: wr.rdma.remote_addr, wr.rdma.rkey,
        wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
        wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey);
    // Later headers lengthen this one, but the verb that we call fills only its old fields.
    check_nested!(ibv_port_attr: state, active_mtu, gid_tbl_len, max_msg_sz, lid, link_layer, flags);
    // This one grows at its start.
    macro_rules! check_from_end {
        ($($field:ident),+) => {$(layout.expect(
            concat!("offsetof(struct verbs_context, context) - offsetof(struct verbs_context, ", stringify!($field), ")"),
            (std::mem::offset_of!(sys::verbs_context, context) - std::mem::offset_of!(sys::verbs_context, $field)) as u64,
        );)+};
    }
    check_from_end!(sz, alloc_td, dealloc_td, alloc_parent_domain);
    layout.verify();
}

#[test]
fn constants_match_the_headers() {
    let mut layout = Layout::of_headers(HEADERS);
    check_constants!(layout, sys:
        IBV_TRANSPORT_IB, IBV_ATOMIC_HCA, IBV_ATOMIC_GLOB, IBV_MTU_256, IBV_MTU_4096,
        IBV_PORT_INIT, IBV_PORT_ARMED, IBV_PORT_ACTIVE, IB_UVERBS_QPF_GRH_REQUIRED,
        IBV_LINK_LAYER_ETHERNET, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2,
        IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
        IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_RELAXED_ORDERING, IBV_EVENT_PORT_ERR,
        IBV_QPT_RC, IBV_QPT_UD, IBV_QP_QKEY, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
        IBV_QP_STATE, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_ACCESS_FLAGS, IBV_QP_AV,
        IBV_QP_PATH_MTU, IBV_QP_DEST_QPN, IBV_QP_RQ_PSN, IBV_QP_MAX_DEST_RD_ATOMIC,
        IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN, IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_TIMEOUT,
        IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY,
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD,
        IBV_WR_ATOMIC_CMP_AND_SWP, IBV_SEND_SIGNALED, IBV_SEND_SOLICITED, IBV_SEND_INLINE,
        IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR,
        IBV_WC_RETRY_EXC_ERR,
    );
    layout.verify();
}
