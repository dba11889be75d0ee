//! The choice of a device, and the limits of a process.

use std::{fs, thread};

use farside_providers::verbs::{self, Verbs};
use farside_providers::{Access, Config, Fault, Transport};

use crate::machine::{DEVICES, shell};
use crate::rank::{assert_error, on};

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
    let has_siblings = fs::read_dir("/sys/class/infiniband").unwrap().count() > 1;
    let alone = Verbs::open(&on("rxe0")).unwrap();
    assert_eq!(
        alone.capabilities().completion() == farside_providers::Completion::Received,
        has_siblings
    );

    shell("ip link add idle type dummy; rdma link add idle0 type rxe netdev idle");
    refused(on("idle0"), &["idle0", "port 1 is down", "check its cable"]);
    let best = &verbs::devices().unwrap()[0];
    assert_eq!(best.name, "rxe0");
    assert_eq!(best.details, "port 1, GID 1 (RoCE v2 192.0.2.1), MTU 4096, atomics");
    let chosen = Verbs::open(&Config { ranks: 1, ..Config::default() }).unwrap();
    assert!(chosen.capabilities().completion() == farside_providers::Completion::Received);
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
