//! The choice of a device, and the limits of a process.

use std::thread;

use farside_providers::verbs::{self, Verbs};
use farside_providers::{Access, Config, Fault, PathSettings, Transport};

use crate::machine::{DEVICES, add_link, shell};
use crate::rank::{assert_error, connect_all, introduce, on};

#[test]
fn settings_choose_the_device_port_and_gid_or_say_what_would_do() {
    let refused = |config, phrases: &[_]| {
        assert_error(&Verbs::open(&config).err().unwrap(), Fault::NoDevice, phrases);
    };
    refused(on("mlx5_9"), &["mlx5_9", "FARSIDE_DEVICE", "rxe0"]);
    refused(Config { port: Some(2), ..on("rxe0") }, &["no port 2", "FARSIDE_PORT"]);
    refused(Config { gid_index: Some(99), ..on("rxe0") }, &["FARSIDE_GID_INDEX", "192.0.2.1"]);
    Verbs::open(&Config { port: Some(1), gid_index: Some(1), ..on("rxe0") }).unwrap();
    let _turn = DEVICES.lock();
    shell("ip link add idle type dummy; rdma link add idle0 type rxe netdev idle");
    refused(on("idle0"), &["idle0", "port 1 is down", "check its cable"]);
    let devices = verbs::devices(&on("rxe0")).unwrap();
    let details = "port 1, GID 1 (RoCE v2 192.0.2.1), MTU 4096, traffic class 0, service level 0, \
                   pkey 0xffff, atomics";
    assert_eq!(devices[0].details, details);
    let path = PathSettings {
        traffic_class: 106,
        service_level: 3,
        pkey: Some(0x7fff),
        mtu_bytes: Some(512),
    };
    connect_all::<2>(introduce(|_| Config { path, ..on("rxe0") }));
}

/// The devices of the other tests, and the first, are on networks of their own.
#[test]
fn ranks_that_name_no_device_meet_and_use_two() {
    const BYTES: usize = 1 << 20;
    add_link(4);
    let turn = DEVICES.lock();
    let ranks = introduce(|local_rank| Config { local_rank, ..Config::default() });
    drop(turn);
    let [mut origin, mut target] = connect_all(ranks);
    let device = &origin.verbs.capabilities().device;
    assert!(device.contains(" and "), "{device}");
    let ((source, local, _), (sink, _, remote)) = (origin.allocate(BYTES), target.allocate(BYTES));
    for round in 1..4 {
        source.fill(round);
        // SAFETY: the memory is leaked.
        let post = origin.insist(|it| unsafe { it.write(1, local, remote) });
        origin.flush(1, post);
        assert!(sink == source);
    }
}

#[test]
fn a_low_locked_memory_limit_is_named() {
    fn limit_to(mib: u64) {
        let limit = libc::rlimit { rlim_cur: mib << 20, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    }
    let unprivileged = || {
        // SAFETY: no pointers. The raw call changes only this thread, so that the other tests
        // stay root, whom the limit does not bind.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, -1, 65534, -1) }, 0);
        limit_to(0);
        let error = Verbs::open(&on("rxe0")).err().unwrap();
        assert_error(&error, Fault::LockedMemory, &["is 0 KiB", "ulimit -l"]);

        limit_to(64);
        let mut verbs = Verbs::open(&on("rxe0")).unwrap();
        let mut memory = vec![0u8; 65 << 20];
        // SAFETY: the memory outlives the refusal.
        let refusal = unsafe { verbs.register(memory.as_mut_ptr(), memory.len(), Access::Remote) };
        assert_error(&refusal.unwrap_err(), Fault::LockedMemory, &["needs about", "is 65536 KiB"]);
    };
    thread::spawn(unprivileged).join().unwrap();
}
