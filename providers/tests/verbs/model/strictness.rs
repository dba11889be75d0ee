//! The model does impose what it says, or the other tests would prove little.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, ptr, thread};

use farside_providers::{Access, Atomic, Local, Transport};

use crate::contexts::repeat_until;
use crate::machine::pair;

#[test]
fn a_later_write_can_land_first_unless_that_is_switched_off() {
    for (settings, expected) in [("ports=a", true), ("ports=a reorder=0", false)] {
        let (mut origin, target, _) = pair(settings);
        let is_overtaken = |_| {
            let posts = [1, 2].map(|value| origin.put(1, value, target.region.remote));
            origin.flush(1, posts[1]);
            target.words[0].load(SeqCst) == 1
        };
        assert_eq!((0..200).any(is_overtaken), expected);
    }
}

#[test]
fn with_two_ports_a_write_can_complete_before_it_is_visible() {
    let (mut origin, target, _) = pair("ports=ab");
    assert!((1..1000).any(|value| {
        origin.deliver(1, value, target.region.remote);
        target.words[0].load(SeqCst) != value
    }));
}

#[test]
fn a_completion_is_late_by_exactly_the_polls_asked_for() {
    for late in [0, 5] {
        let (mut origin, target, _) = pair(&format!("ports=a late={late}"));
        let _ = origin.put(1, 1, target.region.remote);
        assert_eq!((0..).find(|_| origin.verbs.poll(&mut origin.news).unwrap()), Some(late));
    }
}

#[test]
fn an_atomic_can_undo_a_processors_update() {
    let (mut origin, target, _) = pair("ports=a late=0");
    let (word, there, sink) = (&target.words[0], target.region.remote, origin.local(0));
    thread::scope(|scope| {
        let mut sums = 0..;
        let is_undone =
            move || sums.by_ref().take(10_000).any(|sum| word.fetch_add(1, SeqCst) != sum);
        let processor = scope.spawn(|| repeat_until(is_undone));
        while !processor.is_finished() {
            // SAFETY: the words are leaked.
            let post =
                origin.insist(|it| unsafe { it.atomic(1, Atomic::FetchAdd(0), sink, there) });
            origin.flush(1, post);
        }
    });
}

/// Runs the calling test again in a process of its own, which must abort and say `why`.
fn aborts(why: &str, misuse: impl FnOnce()) {
    if env::var_os("MISUSE").is_some() {
        return misuse();
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut again = Command::new(env::current_exe().unwrap());
    let output = again.args(["--exact", "--nocapture", &test]).env("MISUSE", "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code().is_none() && said.contains(why), "{said}");
}

#[test]
fn a_registration_whose_pages_were_replaced_is_refused() {
    const BYTES: usize = 1 << 20;
    aborts("libibverbs model: a stale registration", || {
        let (mut origin, mut target, _) = pair("ports=a");
        let (_, _, remote) = target.allocate(BYTES);
        // SAFETY: the mapping is this test's own, and stays.
        unsafe {
            let map = |at: *mut u8, fixed, byte| {
                let (access, kind) =
                    (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                let start = libc::mmap(at.cast(), BYTES, access, kind | fixed, -1, 0).cast::<u8>();
                start.write_bytes(byte, BYTES);
                start
            };
            let start = map(ptr::null_mut(), 0, 1);
            let descriptor =
                origin.verbs.register(start, BYTES, Access::Source).unwrap().descriptor;
            map(start, libc::MAP_FIXED, 2);
            let post = origin.verbs.write(1, Local { start, bytes: BYTES, descriptor }, remote);
            origin.flush(1, post.unwrap());
        }
    });
}

#[test]
fn a_buffer_outside_its_region_is_refused() {
    aborts("are not registered for writing", || {
        let (mut origin, target, _) = pair("ports=a");
        let sink = Local { start: Box::leak(Box::new([0; 8])).as_mut_ptr(), ..origin.local(0) };
        // SAFETY: the sink is leaked.
        let _ = unsafe { origin.verbs.read(1, sink, target.region.remote) };
    });
}
