//! The registration cache, on the model of an adapter, which aborts if a stale registration is used.
//! Where the kernel gives no userfaultfd, each test expects registration in parts instead.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each test owns the memory that it maps")]

mod support;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{slice, thread};

use farside::raw::{Assert, Registration, Window};
use farside::{Hints, World};
use farside_libibverbs::{Machine, Network};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use support::{Run, is_rank, this_test_on_ranks};

const MIB: usize = 1 << 20;
/// The shortest buffer that is registered.
const LARGE: usize = MIB / 4;
const PRIVATE: i32 = MAP_PRIVATE | MAP_ANONYMOUS;

/// Runs `test` on rank 0, with a window of 4 MiB at rank 1. The cache may hold as much.
fn at_origin(test: impl FnOnce(&World, &Window)) {
    if !is_rank() {
        let (network, mut job) =
            (Network::new(), this_test_on_ranks("-n 2 --ranks-per-node 1", &[]));
        job.envs(network.variables("ports=a")).env("FARSIDE_PROVIDER", "verbs").run().succeeds();
        return;
    }
    set_limit(Resource::RLIMIT_MEMLOCK, 8 << 20);
    let world = World::init().unwrap();
    let window = Window::allocate(&world, 4 * MIB, 1, &Hints::default()).unwrap();
    window.lock_all(Assert::NO_CHECK).unwrap();
    if world.rank() == 0 {
        last_byte(&window, 1);
        test(&world, &window);
    }
    world.barrier().unwrap();
    window.unlock_all().unwrap();
    window.free().unwrap();
}

/// Returns the earlier one.
fn set_limit(resource: Resource, limit: u64) -> u64 {
    let (earlier, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, limit, hard.max(limit)).expect("the hard limit allows it");
    earlier
}

/// Asks the kernel for write-protect mode, the three events, and a feature of 5.18.
fn can_watch() -> bool {
    let mut api: [u64; 3] = [0xaa, 1 | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 11, 0];
    unsafe {
        let events = libc::syscall(libc::SYS_userfaultfd, 1) as i32;
        let agrees = libc::ioctl(events, 0xc018_aa3f_u32 as _, &mut api) == 0;
        libc::close(events);
        agrees
    }
}

fn registrations(work: impl FnOnce()) -> u64 {
    Machine::current().reset_counts();
    work();
    Machine::current().counts().registrations
}

#[track_caller]
fn registers(with_cache: u64, without: u64, work: impl FnOnce()) {
    assert_eq!(registrations(work), if can_watch() { with_cache } else { without });
}

fn map(at: *mut u8, bytes: usize, flags: i32, file: i32) -> *mut u8 {
    let start = unsafe { libc::mmap(at.cast(), bytes, PROT_READ | PROT_WRITE, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

fn fresh(bytes: usize) -> *mut u8 {
    map(null_mut(), bytes, PRIVATE, -1)
}

fn put(window: &Window, start: *mut u8, bytes: usize) {
    unsafe { window.put(start, bytes, 1, 0) }.and_then(|()| window.flush(1)).unwrap();
}

fn get(window: &Window, start: *mut u8, bytes: usize) {
    unsafe { window.get(start, bytes, 1, 0) }.and_then(|()| window.flush(1)).unwrap();
}

fn last_byte(window: &Window, bytes: usize) -> u8 {
    let mut byte = 0;
    unsafe { window.get(&mut byte, 1, 1, bytes - 1) }.and_then(|()| window.flush(1)).unwrap();
    byte
}

/// Sends bytes that no earlier page held, and gets them back.
#[track_caller]
fn round_trip(window: &Window, start: *mut u8, bytes: usize) {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let value = (TURN.fetch_add(1, SeqCst) % 255 + 1) as u8;
    unsafe { start.write_bytes(value, bytes) };
    put(window, start, bytes);
    assert_eq!(last_byte(window, bytes), value);
    unsafe { start.write_bytes(0, bytes) };
    get(window, start, bytes);
    let got = unsafe { slice::from_raw_parts(start, bytes) };
    assert!(got.chunks(4096).all(|page| page == &[value; 4096][..page.len()]));
}

#[test]
fn a_buffer_that_is_used_again_is_registered_once() {
    at_origin(|_, window| {
        let buffer: *mut u8 = unsafe { libc::malloc(4 * MIB) }.cast();
        registers(1, 8 + 4000 + 40 + 4, || {
            round_trip(window, buffer, 4 * MIB);
            (0..1000).for_each(|_| put(window, buffer, 4 * MIB));
            (0..10).for_each(|_| get(window, buffer, 4 * MIB));
            round_trip(window, buffer.wrapping_add(MIB + 3), LARGE);
            round_trip(window, buffer.wrapping_add(3 * MIB), MIB);
        });
    });
}

#[test]
fn a_registration_goes_with_its_pages() {
    at_origin(|_, window| unsafe {
        let (start, elsewhere) = (fresh(MIB), fresh(MIB));
        let (at, middle) = (start.cast(), start.add(MIB / 2));
        let remap = |from: *mut u8, to: *mut u8, flags| {
            let flags = flags | libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            assert_eq!(libc::mremap(from.cast(), MIB, MIB, flags, to), to.cast());
        };
        let refill = || _ = map(start, MIB, PRIVATE | MAP_FIXED, -1);
        let changes: [&dyn Fn(); 9] = [
            &|| (assert_eq!(libc::munmap(at, MIB), 0), refill()).1,
            &refill,
            &|| assert_eq!(libc::madvise(at, MIB, libc::MADV_DONTNEED), 0),
            &|| assert_eq!(libc::madvise(middle.cast(), 1, libc::MADV_DONTNEED), 0),
            &|| assert_eq!(libc::madvise(at, MIB, libc::MADV_FREE), 0),
            &|| (remap(start, elsewhere, 0), refill()).1,
            &|| remap(elsewhere, start, 0),
            &|| remap(start, fresh(MIB), libc::MREMAP_DONTUNMAP),
            // More events than the log holds, of which only the first matters.
            &|| {
                assert_eq!(libc::madvise(at, 1, libc::MADV_DONTNEED), 0);
                (0..1100).for_each(|_| _ = libc::madvise(middle.cast(), 1, libc::MADV_DONTNEED));
            },
        ];
        round_trip(window, start, MIB);
        for (number, change) in changes.iter().enumerate() {
            let bytes = if number == 8 { LARGE } else { MIB };
            refill();
            round_trip(window, start, bytes);
            change();
            assert_ne!(registrations(|| round_trip(window, start, bytes)), 0, "change {number}");
        }
    });
}

#[test]
fn a_registration_goes_when_the_heap_shrinks() {
    at_origin(|_, window| unsafe {
        let start = libc::sbrk(MIB as _);
        round_trip(window, start.cast(), MIB);
        registers(0, 2, || round_trip(window, start.cast(), MIB));
        assert_eq!(libc::sbrk(-(MIB as isize)), start.byte_add(MIB));
        assert_eq!(libc::sbrk(MIB as _), start);
        assert_ne!(registrations(|| round_trip(window, start.cast(), MIB)), 0);
    });
}

#[test]
fn a_mapping_of_which_a_part_was_sent_can_still_grow() {
    at_origin(|_, window| unsafe {
        let start = fresh(2 * MIB);
        round_trip(window, start.add(MIB), LARGE);
        let grown = libc::mremap(start.cast(), 2 * MIB, 4 * MIB, libc::MREMAP_MAYMOVE);
        assert_ne!(grown, libc::MAP_FAILED);
        // The kernel faults in a page of the watched mapping.
        let file = File::open("/dev/zero").unwrap();
        assert_eq!(libc::read(file.as_raw_fd(), grown, 8), 8);
        round_trip(window, grown.cast(), 4 * MIB);
    });
}

#[test]
fn a_fork_disturbs_neither_parent_nor_child() {
    at_origin(|_, window| unsafe {
        let start = fresh(MIB);
        round_trip(window, start, MIB);
        let (value, child, mut status) = (*start, libc::fork(), -1);
        if child == 0 {
            libc::_exit(i32::from(*start != value || libc::munmap(start.cast(), MIB) != 0));
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        registers(0, 2, || round_trip(window, start, MIB));
        map(start, MIB, PRIVATE | MAP_FIXED, -1);
        assert_ne!(registrations(|| round_trip(window, start, MIB)), 0);
    });
}

/// The sender takes the addresses as soon as they are free, before `munmap` has returned.
#[test]
fn addresses_that_another_thread_is_unmapping_are_not_taken_for_the_old_pages() {
    at_origin(|_, window| {
        let start = fresh(3 * LARGE).wrapping_add(LARGE);
        let (address, flags) = (start.expose_provenance(), PRIVATE | libc::MAP_FIXED_NOREPLACE);
        round_trip(window, start, LARGE);
        // Only the monitor's event stands between the two, so keep that thread from running.
        for task in std::fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path()) {
            if std::fs::read(task.join("comm")).unwrap() == b"farside-monitor\n" {
                let id = task.file_name().unwrap().to_str().unwrap().parse().unwrap();
                assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, id, 19) }, 0);
            }
        }
        for _ in 0..50 {
            let unmapper = thread::spawn(move || unsafe { libc::munmap(address as _, LARGE) });
            while unsafe { libc::mmap(start.cast(), LARGE, PROT_READ | PROT_WRITE, flags, -1, 0) }
                != start.cast()
            {
                thread::yield_now();
            }
            assert_ne!(registrations(|| round_trip(window, start, LARGE)), 0);
            unmapper.join().unwrap();
            put(window, start, LARGE);
        }
    });
}

#[test]
fn memory_that_can_lose_pages_unannounced_is_registered_in_parts() {
    at_origin(|_, window| unsafe {
        let file = libc::memfd_create(c"buffer".as_ptr(), 0);
        for flags in [MAP_SHARED, MAP_PRIVATE] {
            let start = map(null_mut(), 2 * MIB, flags, file);
            for _ in 0..2 {
                assert_eq!([0, 2 * MIB].map(|bytes| libc::ftruncate(file, bytes as _)), [0; 2]);
                registers(4, 4, || round_trip(window, start, 2 * MIB));
            }
        }
        let start = fresh(MIB);
        assert_eq!(libc::mprotect(start.cast(), MIB, PROT_READ), 0);
        registers(2, 2, || (0..2).for_each(|_| put(window, start, MIB)));
    });
}

#[test]
fn without_userfaultfd_a_buffer_is_registered_in_parts() {
    at_origin(|_, window| {
        let rules = [(libc::SYS_userfaultfd, Vec::new())].into();
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let machine = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, machine).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        let start = fresh(4 * MIB);
        for (bytes, parts) in [(4 * MIB, 4), (4 * MIB, 4), (2 * MIB + 100, 2), (LARGE - 1, 0)] {
            assert_eq!(registrations(|| round_trip(window, start, bytes)), 2 * parts);
        }
    });
}

#[test]
fn the_oldest_entry_makes_room_but_not_while_it_is_in_use() {
    at_origin(|_, window| {
        let start = fresh(8 * MIB);
        let buffer = |number: usize| start.wrapping_add(number * MIB);
        let send = |numbers: &[usize]| numbers.iter().for_each(|&it| put(window, buffer(it), MIB));
        registers(4, 8, || send(&[0, 1, 2, 3, 3, 2, 1, 0]));
        registers(1, 4, || send(&[4, 0, 1, 2]));
        registers(1, 1, || send(&[3]));
        // The model aborts if a request's region has gone.
        for number in (0..8).cycle().take(40) {
            unsafe { window.put(buffer(number), MIB, 1, number % 4 * MIB) }.unwrap();
        }
        window.flush(1).unwrap();
    });
}

#[test]
fn a_context_has_a_cache_of_its_own() {
    at_origin(|_, window| {
        let (start, context) = (fresh(MIB), window.context().unwrap());
        last_byte(&context, 1);
        registers(2, 8, || {
            (0..2).for_each(|_| [window, &context].iter().for_each(|it| round_trip(it, start, MIB)))
        });
        map(start, MIB, PRIVATE | MAP_FIXED, -1);
        for window in [window, &context] {
            assert_ne!(registrations(|| round_trip(window, start, MIB)), 0);
        }
    });
}

/// The model pins nothing, but holds a descriptor for each region. So those stand for locked memory.
#[test]
fn the_caches_give_way_to_a_lasting_registration() {
    at_origin(|world, window| {
        let (start, context) = (fresh(4 * MIB), window.context().unwrap());
        put(window, start, MIB);
        put(&context, start.wrapping_add(MIB), MIB);
        let descriptors = set_limit(Resource::RLIMIT_NOFILE, 256);
        set_limit(Resource::RLIMIT_MEMLOCK, 0);
        let rest = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        let registered = unsafe { Registration::new(world, start.add(2 * MIB), MIB) };
        drop(rest);
        set_limit(Resource::RLIMIT_NOFILE, descriptors);
        assert_eq!(registered.is_ok(), can_watch(), "{registered:?}");
    });
}
