//! Farside's committed declarations agree with rdma-sys's, which were made independently.

use std::mem::offset_of;

use farside_providers::verbs::sys;

macro_rules! same_fields {
    ($name:ident: $($($field:ident).+),+) => {$(
        assert_eq!(
            offset_of!(sys::$name, $($field).+),
            offset_of!(rdma_sys::$name, $($field).+),
            "{}", stringify!($name.$($field).+),
        );
    )+};
}

macro_rules! same_layout {
    ($name:ident: $($fields:tt)+) => {
        let ours = std::alloc::Layout::new::<sys::$name>();
        assert_eq!(ours, std::alloc::Layout::new::<rdma_sys::$name>(), "{}", stringify!($name));
        same_fields!($name: $($fields)+);
    };
}

#[test]
fn the_data_path_agrees() {
    same_layout!(ibv_context: ops.poll_cq, ops.req_notify_cq, ops.post_srq_recv, ops.post_send);
    same_layout!(ibv_sge: addr, length, lkey);
    same_layout!(ibv_send_wr: wr_id, next, sg_list, num_sge, opcode, send_flags,
        wr.rdma.remote_addr, wr.rdma.rkey,
        wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey);
    same_layout!(ibv_recv_wr: wr_id, next, sg_list, num_sge);
    same_layout!(ibv_wc: wr_id, status, vendor_err, byte_len);
}

#[test]
fn set_up_agrees() {
    same_layout!(ibv_device: transport_type, name);
    same_layout!(ibv_device_attr:
        max_qp, max_qp_wr, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom, atomic_cap, phys_port_cnt);
    // Its size depends on the headers' version.
    same_fields!(ibv_port_attr: state, active_mtu, gid_tbl_len, max_msg_sz, lid, link_layer, flags);
    same_layout!(ibv_mr: addr, lkey, rkey);
    same_layout!(ibv_comp_channel: fd);
    same_layout!(ibv_srq_init_attr: attr.max_wr, attr.max_sge, attr.srq_limit);
    same_layout!(ibv_qp: qp_num);
    same_layout!(ibv_qp_init_attr: send_cq, recv_cq, srq, qp_type, sq_sig_all,
        cap.max_send_wr, cap.max_send_sge, cap.max_inline_data);
    same_layout!(ibv_ah_attr: grh.dgid, grh.sgid_index, grh.hop_limit, dlid, is_global, port_num);
    same_layout!(ibv_qp_attr:
        qp_state, path_mtu, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
        max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry);
}
