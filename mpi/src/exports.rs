//! Every symbol that is taken over from the host, or added to its own.

use std::arch::naked_asm;
use std::ffi::c_int;

use crate::window::{attributes, epochs, info, life};
use crate::{
    accumulates, completion, counters, datatype, express, fault, groups, job, memory, thresholds,
    transfers,
};

/// The count of the large-count forms.
type Large = i64;

/// Each symbol is a jump, so that a function can have many names and its signature stands once.
macro_rules! symbols {
    ($function:expr => $($symbol:expr),+ $(,)?) => {$(
        const _: () = {
            #[unsafe(export_name = $symbol)]
            #[unsafe(naked)]
            unsafe extern "C" fn jump() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!("jmp {}", sym $function);
                #[cfg(target_arch = "aarch64")]
                naked_asm!("b {}", sym $function);
            }
        };
    )+};
}

/// Under both prefixes, since Fortran bindings and profilers call the `PMPI_` names.
macro_rules! export {
    ($prefix:literal: $($name:ident => $function:expr,)+) => {$(
        symbols!($function => concat!($prefix, stringify!($name)), concat!("P", $prefix, stringify!($name)));
    )+};
}

export! {
    "MPI_":
    Init => job::init,
    Init_thread => job::init_thread,
    Finalize => job::finalize,
    Error_string => fault::error_string,
    Alloc_mem => memory::allocate,
    Free_mem => memory::free,
    Group_free => groups::free,
    Type_free => datatype::free,
    Type_set_name => datatype::set_name,

    Win_create => life::create::<c_int>,
    Win_create_c => life::create::<Large>,
    Win_allocate => life::allocate::<c_int>,
    Win_allocate_c => life::allocate::<Large>,
    Win_allocate_shared => life::allocate_shared::<c_int>,
    Win_allocate_shared_c => life::allocate_shared::<Large>,
    Win_create_dynamic => life::create_dynamic,
    Win_attach => life::attach,
    Win_detach => life::detach,
    Win_free => life::free,

    Win_shared_query => attributes::shared_query::<c_int>,
    Win_shared_query_c => attributes::shared_query::<Large>,
    Win_get_attr => attributes::get,
    Win_get_group => attributes::get_group,
    Win_get_info => info::get,
    Win_set_info => info::set,

    Put => express::put,
    Put_c => transfers::put::<Large>,
    Get => express::get,
    Get_c => transfers::get::<Large>,
    Rput => transfers::request_put::<c_int>,
    Rput_c => transfers::request_put::<Large>,
    Rget => transfers::request_get::<c_int>,
    Rget_c => transfers::request_get::<Large>,

    Accumulate => express::accumulate,
    Accumulate_c => accumulates::accumulate::<Large>,
    Get_accumulate => accumulates::get_accumulate::<c_int>,
    Get_accumulate_c => accumulates::get_accumulate::<Large>,
    Raccumulate => accumulates::request_accumulate::<c_int>,
    Raccumulate_c => accumulates::request_accumulate::<Large>,
    Rget_accumulate => accumulates::request_get_accumulate::<c_int>,
    Rget_accumulate_c => accumulates::request_get_accumulate::<Large>,
    Fetch_and_op => express::fetch_and_op,
    Compare_and_swap => express::compare_and_swap,

    Win_fence => epochs::fence,
    Win_post => epochs::post,
    Win_start => epochs::start,
    Win_complete => epochs::complete,
    Win_wait => epochs::wait,
    Win_test => epochs::test,
    Win_lock => express::lock,
    Win_unlock => express::unlock,
    Win_lock_all => epochs::lock_all,
    Win_unlock_all => epochs::unlock_all,
    Win_flush => express::flush,
    Win_flush_local => epochs::flush_local,
    Win_flush_all => epochs::flush_all,
    Win_flush_local_all => epochs::flush_local_all,
    Win_sync => epochs::sync,

    Wait => completion::wait,
    Waitall => completion::wait_all,
    Waitany => completion::wait_any,
    Waitsome => completion::wait_some,
    Test => completion::test,
    Testall => completion::test_all,
    Testany => completion::test_any,
    Testsome => completion::test_some,
    Request_get_status => completion::get_status,
    Request_get_status_all => completion::get_status_all,
    Request_get_status_any => completion::get_status_any,
    Request_get_status_some => completion::get_status_some,
}

// Programs find these through `include/farside_mpi.h`.
export! {
    "MPIX_":
    Win_set_num_notify => counters::set_number,
    Win_get_num_notify => counters::get_number,
    Win_get_notify_value => counters::get_value,
    Win_reset_notify_value => counters::reset_value,
    Win_notify_threshold => thresholds::request,

    Put_notify => transfers::put_notify::<c_int>,
    Get_notify => transfers::get_notify::<c_int>,
    Rput_notify => transfers::request_put_notify::<c_int>,
    Rget_notify => transfers::request_get_notify::<c_int>,
    Accumulate_notify => accumulates::accumulate_notify::<c_int>,
    Get_accumulate_notify => accumulates::get_accumulate_notify::<c_int>,
    Raccumulate_notify => accumulates::request_accumulate_notify::<c_int>,
    Rget_accumulate_notify => accumulates::request_get_accumulate_notify::<c_int>,
}

// The one call that no host's Fortran bindings pass to C, as compilers spell it.
symbols!(attributes::get_for_fortran =>
    "mpi_win_get_attr", "mpi_win_get_attr_", "mpi_win_get_attr__", "MPI_WIN_GET_ATTR",
    "pmpi_win_get_attr", "pmpi_win_get_attr_", "pmpi_win_get_attr__", "PMPI_WIN_GET_ATTR",
    "mpi_win_get_attr_f08_", "pmpi_win_get_attr_f08_", "pmpir_win_get_attr_f08_",
);
