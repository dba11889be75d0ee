//! Long writes on shared memory, of which a waiting target fetches half. Both ranks are on one
//! thread, which stands in for the C library's copies to decide what happens during them.

use std::cell::{Cell, RefCell};

use farside_providers::shm::Shm;
use farside_providers::{Events, Local, Post, Remote, Result, Ticket, Transport};
use libc::{SYS_process_vm_readv, SYS_process_vm_writev, c_long, c_ulong, iovec, pid_t};

const ORIGIN: usize = 0;
const TARGET: usize = 1;
const LONG: usize = 100_001;

thread_local! {
    /// The target, while it waits. It visits its hatch during each of the origin's writes.
    static WAITING: RefCell<Option<Shm>> = const { RefCell::new(None) };
    static REFUSED: Cell<&'static [c_long]> = const { Cell::new(&[]) };
    static FETCHED_BYTES: Cell<usize> = const { Cell::new(0) };
}

type Spans = (*const iovec, c_ulong);

unsafe fn kernel_copy(call: c_long, pid: pid_t, here: Spans, there: Spans) -> isize {
    // The kernel knows of no flags, so one makes the call fail.
    let flags = c_ulong::from(REFUSED.get().contains(&call));
    // SAFETY: the caller vouches for the spans.
    unsafe { libc::syscall(call, pid, here.0, here.1, there.0, there.1, flags) as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_writev(
    pid: pid_t,
    here: *const iovec,
    ours: c_ulong,
    there: *const iovec,
    theirs: c_ulong,
    _flags: c_ulong,
) -> isize {
    WAITING.with_borrow_mut(|target| target.as_mut().map(Shm::assist_peers));
    // SAFETY: the C library's contract.
    unsafe { kernel_copy(SYS_process_vm_writev, pid, (here, ours), (there, theirs)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: pid_t,
    here: *const iovec,
    ours: c_ulong,
    there: *const iovec,
    theirs: c_ulong,
    _flags: c_ulong,
) -> isize {
    // SAFETY: the C library's contract.
    let copied = unsafe { kernel_copy(SYS_process_vm_readv, pid, (here, ours), (there, theirs)) };
    FETCHED_BYTES.set(copied.max(0) as usize);
    copied
}

struct Completed(Option<Ticket>);

impl Events for Completed {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert_eq!(peer, TARGET);
        self.0 = Some(through);
    }

    fn frame(&mut self, _: &[u8]) {
        panic!("nobody sends");
    }
}

struct Origin {
    endpoint: Shm,
    source: Vec<u8>,
    /// With a byte to spare at each end.
    sink: Vec<u8>,
}

impl Origin {
    fn beside_a_waiting_target() -> Self {
        let mut endpoints = [(); 2].map(|()| Shm::open().unwrap());
        let addresses = endpoints.each_ref().map(Shm::address);
        endpoints.iter_mut().for_each(|endpoint| endpoint.connect(&addresses).unwrap());
        let [endpoint, mut target] = endpoints;
        (0..1000).for_each(|_| assert!(!target.assist_peers()));
        WAITING.set(Some(target));
        let source = (0..LONG).map(|at| (at % 251 + 1) as u8).collect();
        Self { endpoint, source, sink: vec![0; LONG + 2] }
    }

    fn write(&mut self, peer: usize, bytes: usize) -> Post {
        let source = Local { start: self.source[..bytes].as_mut_ptr(), bytes, descriptor: 0 };
        let address = self.sink[1..].as_mut_ptr().expose_provenance() as u64;
        // SAFETY: both buffers last as long as the endpoint.
        unsafe { self.endpoint.write(peer, source, Remote { address, key: 0 }) }.unwrap()
    }

    fn poll(&mut self) -> Result<Option<Ticket>> {
        let mut completed = Completed(None);
        self.endpoint.poll(&mut completed).map(|_| completed.0)
    }

    fn has_written_all(&self) -> bool {
        self.sink == [&[0], &self.source[..], &[0]].concat()
    }
}

#[test]
fn a_waiting_target_fetches_half() {
    let mut origin = Origin::beside_a_waiting_target();
    assert_eq!(origin.write(TARGET, LONG), Post::Queued(1));
    assert_eq!(FETCHED_BYTES.get(), LONG.div_ceil(2));
    assert_eq!([LONG, 8].map(|bytes| origin.write(TARGET, bytes)), [Post::Busy; 2]);
    REFUSED.set(&[SYS_process_vm_writev]);
    assert_eq!(origin.poll().unwrap(), Some(1));
    assert!(origin.has_written_all());
}

#[test]
fn the_origin_makes_up_for_a_target_that_may_not_read_it() {
    let mut origin = Origin::beside_a_waiting_target();
    REFUSED.set(&[SYS_process_vm_readv]);
    assert_eq!(origin.write(TARGET, LONG), Post::Queued(1));
    assert!(!origin.has_written_all());
    assert_eq!(origin.poll().unwrap(), Some(1));
    assert!(origin.has_written_all());
}

#[test]
fn no_later_ticket_covers_a_half_that_nobody_can_copy() {
    let mut origin = Origin::beside_a_waiting_target();
    REFUSED.set(&[SYS_process_vm_readv]);
    assert_eq!(origin.write(TARGET, LONG), Post::Queued(1));
    REFUSED.set(&[SYS_process_vm_writev]);
    assert!(origin.poll().is_err());
    assert_eq!(origin.write(TARGET, 8), Post::Busy);
    assert!(origin.poll().is_err());
}

#[test]
fn an_errand_for_one_peer_holds_up_no_long_write_to_another() {
    let mut origin = Origin::beside_a_waiting_target();
    assert_eq!(origin.write(ORIGIN, 8), Post::Queued(1));
    assert_eq!(origin.write(TARGET, LONG), Post::Done);
    assert!(origin.has_written_all());
}

#[test]
fn a_target_that_has_stopped_waiting_is_not_needed() {
    let mut origin = Origin::beside_a_waiting_target();
    let mut target = WAITING.take().unwrap();
    assert_eq!(origin.write(TARGET, LONG), Post::Done);
    assert!(origin.has_written_all());
    assert!(target.assist_peers(), "it had been offered half");
    assert_eq!(origin.write(TARGET, LONG), Post::Done);
    assert!(!target.assist_peers(), "it is known to be away");
}
