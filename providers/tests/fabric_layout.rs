//! Our libfabric declarations agree with the installed headers, which must be those of 1.17.

mod layout;

use farside_providers::fabric::sys::{self, *};
use layout::{Layout, check_constants, check_struct};

const HEADERS: &[&str] =
    &["rdma/fabric.h", "rdma/fi_atomic.h", "rdma/fi_cm.h", "rdma/fi_errno.h", "rdma/fi_rma.h"];

#[test]
fn objects_match() {
    let mut layout = Layout::of_headers(HEADERS);
    check_struct!(layout, fid, "struct fid": fclass, context, ops);
    check_struct!(layout, fid_fabric, "struct fid_fabric": fid, ops, api_version);
    check_struct!(layout, fid_cq, "struct fid_cq": fid, ops);
    check_struct!(layout, fid_eq, "struct fid_eq": fid, ops);
    check_struct!(layout, fid_av, "struct fid_av": fid, ops);
    check_struct!(layout, fid_mr, "struct fid_mr": fid, mem_desc, key);
    check_struct!(layout, fid_domain, "struct fid_domain": fid, ops, mr);
    check_struct!(layout, fid_ep, "struct fid_ep":
        fid, ops, cm, msg, rma, tagged, atomic, collective,
    );
    layout.verify();
}

#[test]
fn method_tables_match() {
    let mut layout = Layout::of_headers(HEADERS);
    check_struct!(layout, fi_ops, "struct fi_ops":
        size, close, bind, control, ops_open, tostr, ops_set,
    );
    check_struct!(layout, fi_ops_fabric, "struct fi_ops_fabric":
        size, domain, passive_ep, eq_open, wait_open, trywait, domain2,
    );
    check_struct!(layout, fi_ops_cq, "struct fi_ops_cq":
        size, read, readfrom, readerr, sread, sreadfrom, signal, strerror,
    );
    check_struct!(layout, fi_ops_eq, "struct fi_ops_eq":
        size, read, readerr, write, sread, strerror,
    );
    check_struct!(layout, fi_ops_ep, "struct fi_ops_ep":
        size, cancel, getopt, setopt, tx_ctx, rx_ctx, rx_size_left, tx_size_left,
    );
    check_struct!(layout, fi_ops_av, "struct fi_ops_av":
        size, insert, insertsvc, insertsym, remove, lookup, straddr, av_set,
    );
    check_struct!(layout, fi_ops_domain, "struct fi_ops_domain":
        size, av_open, cq_open, endpoint, scalable_ep, cntr_open, poll_open, stx_ctx, srx_ctx,
        query_atomic, query_collective, endpoint2,
    );
    check_struct!(layout, fi_ops_mr, "struct fi_ops_mr": size, reg, regv, regattr);
    check_struct!(layout, fi_ops_msg, "struct fi_ops_msg":
        size, recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata,
    );
    check_struct!(layout, fi_ops_rma, "struct fi_ops_rma":
        size, read, readv, readmsg, write, writev, writemsg, inject, writedata, injectdata,
    );
    check_struct!(layout, fi_ops_atomic, "struct fi_ops_atomic":
        size, write, writev, writemsg, inject, readwrite, readwritev, readwritemsg, compwrite,
        compwritev, compwritemsg, writevalid, readwritevalid, compwritevalid,
    );
    check_struct!(layout, fi_ops_cm, "struct fi_ops_cm":
        size, setname, getname, getpeer, connect, listen, accept, reject, shutdown, join,
    );
    layout.verify();
}

#[test]
fn arguments_match() {
    let mut layout = Layout::of_headers(HEADERS);
    check_struct!(layout, fi_tx_attr, "struct fi_tx_attr":
        caps, mode, op_flags, msg_order, comp_order, inject_size, size, iov_limit, rma_iov_limit,
        tclass,
    );
    check_struct!(layout, fi_rx_attr, "struct fi_rx_attr":
        caps, mode, op_flags, msg_order, comp_order, total_buffered_recv, size, iov_limit,
    );
    check_struct!(layout, fi_ep_attr, "struct fi_ep_attr":
        type_, protocol, protocol_version, max_msg_size, msg_prefix_size, max_order_raw_size,
        max_order_war_size, max_order_waw_size, mem_tag_format, tx_ctx_cnt, rx_ctx_cnt,
        auth_key_size, auth_key,
    );
    check_struct!(layout, fi_domain_attr, "struct fi_domain_attr":
        domain, name, threading, control_progress, data_progress, resource_mgmt, av_type, mr_mode,
        mr_key_size, cq_data_size, cq_cnt, ep_cnt, tx_ctx_cnt, rx_ctx_cnt, max_ep_tx_ctx,
        max_ep_rx_ctx, max_ep_stx_ctx, max_ep_srx_ctx, cntr_cnt, mr_iov_limit, caps, mode, auth_key,
        auth_key_size, max_err_data, mr_cnt, tclass,
    );
    check_struct!(layout, fi_fabric_attr, "struct fi_fabric_attr":
        fabric, name, prov_name, prov_version, api_version,
    );
    check_struct!(layout, fi_info, "struct fi_info":
        next, caps, mode, addr_format, src_addrlen, dest_addrlen, src_addr, dest_addr, handle,
        tx_attr, rx_attr, ep_attr, domain_attr, fabric_attr, nic,
    );
    check_struct!(layout, fi_context2, "struct fi_context2": internal);
    check_struct!(layout, fi_cq_msg_entry, "struct fi_cq_msg_entry": op_context, flags, len);
    check_struct!(layout, fi_cq_err_entry, "struct fi_cq_err_entry":
        op_context, flags, len, buf, data, tag, olen, err, prov_errno, err_data, err_data_size,
    );
    check_struct!(layout, fi_cq_attr, "struct fi_cq_attr":
        size, flags, format, wait_obj, signaling_vector, wait_cond, wait_set,
    );
    check_struct!(layout, fi_eq_attr, "struct fi_eq_attr":
        size, flags, wait_obj, signaling_vector, wait_set,
    );
    check_struct!(layout, fi_eq_err_entry, "struct fi_eq_err_entry":
        fid, context, data, err, prov_errno, err_data, err_data_size,
    );
    check_struct!(layout, fi_av_attr, "struct fi_av_attr":
        type_, rx_ctx_bits, count, ep_per_node, name, map_addr, flags,
    );
    check_struct!(layout, fi_msg, "struct fi_msg": msg_iov, desc, iov_count, addr, context, data);
    check_struct!(layout, fi_rma_iov, "struct fi_rma_iov": addr, len, key);
    check_struct!(layout, fi_msg_rma, "struct fi_msg_rma":
        msg_iov, desc, iov_count, addr, rma_iov, rma_iov_count, context, data,
    );
    layout.verify();
}

#[test]
fn constants_match() {
    let mut layout = Layout::of_headers(HEADERS);
    check_constants!(layout, sys:
        FI_MSG, FI_RMA, FI_ATOMIC, FI_READ, FI_WRITE, FI_RECV, FI_SEND, FI_REMOTE_READ,
        FI_REMOTE_WRITE, FI_COMPLETION, FI_INJECT, FI_INJECT_COMPLETE, FI_DELIVERY_COMPLETE,
        FI_CONTEXT, FI_CONTEXT2, FI_ASYNC_IOV, FI_ORDER_SAS,
        FI_ORDER_ATOMIC_RAR, FI_ORDER_ATOMIC_RAW, FI_ORDER_ATOMIC_WAR, FI_ORDER_ATOMIC_WAW,
        FI_ADDR_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_EP_RDM, FI_THREAD_DOMAIN,
        FI_PROGRESS_MANUAL, FI_RM_ENABLED, FI_CQ_FORMAT_MSG, FI_WAIT_NONE, FI_WAIT_FD, FI_UINT64,
        FI_SUM, FI_CSWAP, FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY,
        FI_MR_ENDPOINT, FI_ENABLE, FI_GETWAIT, FI_EAGAIN, FI_EAVAIL, FI_ETRUNC, FI_ENOKEY,
        FI_REMOTE_COMM, FI_OPT_ENDPOINT, FI_PROTO_EFA, FI_PROTO_OPX, FI_PROTO_CXI,
    );
    layout.verify();
}

#[test]
#[should_panic(expected = "Rust has sizeof(struct fid_cq) = 24")]
fn a_wrong_declaration_is_caught() {
    let mut layout = Layout::of_headers(HEADERS);
    check_struct!(layout, fid, "struct fid_cq");
    layout.verify();
}
