//! Tries the stand-in itself, with two endpoints in one thread.

#![allow(unsafe_op_in_unsafe_fn, reason = "all of it calls libfabric, on objects that stay open")]

use std::ffi::{CStr, c_void};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use farside_strict_fabric::sys::*;
use farside_strict_fabric::{strict_dupinfo, strict_fabric, strict_getinfo};

const WORDS: usize = 64;

macro_rules! call {
    ($object:expr, $table:ident.$method:ident($($argument:expr),*)) => {
        (*(*$object).$table).$method.unwrap()($object.cast(), $($argument),*)
    };
}

/// Whether this process is to commit the breach.
fn commits(breach: &str) -> bool {
    env::var("BREACH").is_ok_and(|it| it == breach)
}

struct Side {
    domain: *mut fid_domain,
    queue: *mut fid_cq,
    addresses: *mut fid_av,
    endpoint: *mut fid_ep,
    words: *mut u64,
    region: *mut fid_mr,
    mr_mode: i32,
}

impl Side {
    unsafe fn open(provider: &CStr, access: u64) -> Self {
        let (hints, mut info) = (&mut *strict_dupinfo(null()), null_mut());
        (hints.caps, hints.mode, (*hints.domain_attr).mr_mode) = (FI_MSG | FI_RMA, !0, !0);
        (*hints.fabric_attr).prov_name = provider.as_ptr().cast_mut();
        (*hints.ep_attr).type_ = FI_EP_RDM;
        ((*hints.tx_attr).msg_order, (*hints.rx_attr).msg_order) = (FI_ORDER_SAS, FI_ORDER_SAS);
        assert_eq!(strict_getinfo(1 << 16 | 17, null(), null(), 0, hints, &mut info), 0);
        let info = if provider == c"efa" { (*info).next } else { info };
        let (mut this, mut fabric): (Self, _) = mem::zeroed();
        let mut queue = fi_cq_attr { format: FI_CQ_FORMAT_MSG, ..mem::zeroed() };
        strict_fabric((*info).fabric_attr, &mut fabric, null_mut());
        call!(fabric, ops.domain(info, &mut this.domain, null_mut()));
        call!(this.domain, ops.cq_open(&mut queue, &mut this.queue, null_mut()));
        call!(this.domain, ops.av_open(&mut mem::zeroed(), &mut this.addresses, null_mut()));
        call!(this.domain, ops.endpoint(info, &mut this.endpoint, null_mut()));
        call!(this.endpoint.cast::<fid>(), ops.control(FI_ENABLE, null_mut()));
        this.mr_mode = (*(*info).domain_attr).mr_mode;
        this.words = Vec::from_iter(1..=WORDS as u64).leak().as_mut_ptr();
        this.region = this.register(this.words, access);
        this
    }

    unsafe fn register(&self, words: *mut u64, access: u64) -> *mut fid_mr {
        let (mut region, key) = (null_mut(), if commits("long-key") { 1 << 32 } else { 1 });
        call!(
            self.domain,
            mr.reg(words.cast(), 8 * WORDS, access, 0, key, 0, &mut region, null_mut())
        );
        if self.mr_mode & FI_MR_ENDPOINT != 0 && !commits("unbound-region") {
            call!(region.cast::<fid>(), ops.bind(self.endpoint.cast(), 0));
            call!(region.cast::<fid>(), ops.control(FI_ENABLE, null_mut()));
        }
        region
    }

    /// The context of an operation that has completed.
    unsafe fn poll(&self) -> Option<*mut c_void> {
        let mut entry: fi_cq_msg_entry = mem::zeroed();
        let status = call!(self.queue, ops.read((&raw mut entry).cast(), 1));
        assert!(status == 1 || status == -FI_EAGAIN as isize, "{status}");
        (status == 1).then_some(entry.op_context)
    }

    unsafe fn word(&self, index: usize) -> u64 {
        self.words.add(index).read_volatile()
    }
}

struct Pair {
    origin: Side,
    target: Side,
    contexts: *mut fi_context2,
    refusals: usize,
}

impl Pair {
    unsafe fn open(provider: &CStr) -> Self {
        let origin = Side::open(provider, if commits("wrong-access") { FI_READ } else { FI_WRITE });
        let target = Side::open(provider, FI_REMOTE_WRITE);
        target.words.write_bytes(0, WORDS);
        let mut address = [0_u8; 64];
        call!(target.endpoint, cm.getname(address.as_mut_ptr().cast(), &mut 64));
        call!(origin.addresses, ops.insert(address.as_ptr().cast(), 1, &mut 0, 0, null_mut()));
        Self {
            origin,
            target,
            contexts: vec![mem::zeroed(); WORDS].leak().as_mut_ptr(),
            refusals: 0,
        }
    }

    /// Writes the origin's word `from` to the target's word `to`.
    unsafe fn write(&mut self, from: usize, to: usize) {
        let Self { origin, target, .. } = self;
        let is_foreign = commits("other-domain");
        let region =
            if is_foreign { target.register(origin.words, FI_WRITE) } else { origin.region };
        let source = origin.words.add(if commits("outside-region") { WORDS } else { from });
        let is_virtual = (target.mr_mode & FI_MR_VIRT_ADDR != 0) != commits("other-addressing");
        let message = fi_msg_rma {
            msg_iov: &iovec { iov_base: source.cast(), iov_len: 8 },
            desc: &mut if commits("no-descriptor") { null_mut() } else { (*region).mem_desc },
            iov_count: 1,
            addr: commits("unknown-peer").into(),
            rma_iov: &fi_rma_iov {
                addr: (8 * to + if is_virtual { target.words as usize } else { 0 }) as u64,
                len: 8,
                key: if commits("own-key") { 1 } else { (*target.region).key },
            },
            rma_iov_count: 1,
            context: match commits("no-context") {
                true => null_mut(),
                false => self.contexts.add(if commits("same-context") { 0 } else { from }).cast(),
            },
            data: 0,
        };
        let flags = FI_COMPLETION | if commits("no-delivery") { 0 } else { FI_DELIVERY_COMPLETE };
        while call!(origin.endpoint, rma.writemsg(&message, flags)) == -FI_EAGAIN as isize {
            self.refusals += 1;
        }
    }

    unsafe fn next_completion(&self) -> *mut c_void {
        loop {
            self.target.poll();
            if let Some(context) = self.origin.poll() {
                return context;
            }
        }
    }
}

unsafe fn write_twice(provider: &CStr) {
    let mut pair = Pair::open(provider);
    pair.write(0, 0);
    pair.write(1, 1);
    if commits("moved-context") {
        pair.contexts.write(mem::zeroed());
    }
    if commits("closed-region") {
        call!(pair.origin.region.cast::<fid>(), ops.close());
    }
    pair.next_completion();
    pair.next_completion();
    assert_eq!([pair.target.word(0), pair.target.word(1)], [1, 2]);
    if !commits("bound-region") {
        call!(pair.origin.region.cast::<fid>(), ops.close());
    }
    call!(pair.origin.endpoint.cast::<fid>(), ops.close());
}

#[test]
fn each_breach_aborts() {
    if let Ok(provider) = env::var("STRICT_FABRIC") {
        // SAFETY: a breach aborts before it does harm.
        return unsafe { write_twice(&std::ffi::CString::new(provider).unwrap()) };
    }
    let run = |provider: &str, breach: &str| {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", "each_breach_aborts"]).current_dir(env!("CARGO_TARGET_TMPDIR"));
        let settings = [("STRICT_FABRIC", provider), ("STRICT_FABRIC_KEYS", "client")];
        test.envs(settings).env("BREACH", breach).output().unwrap()
    };
    for provider in ["efa", "cxi", "opx", "psm3"] {
        assert!(run(provider, "none").status.success(), "{provider}");
    }
    for (provider, breach, message) in [
        ("efa", "no-descriptor", "a buffer lacks the descriptor"),
        ("efa", "other-domain", "a buffer lacks the descriptor"),
        ("efa", "unknown-peer", "posted to an unknown peer"),
        ("efa", "outside-region", "a buffer lies outside"),
        ("efa", "wrong-access", "a buffer's region was not registered for this use"),
        ("efa", "closed-region", "closed a region that an operation is using"),
        ("efa", "no-context", "an operation lacks a context"),
        ("efa", "same-context", "reused a context"),
        ("efa", "moved-context", "changed or moved a context"),
        ("efa", "other-addressing", "a target lies outside"),
        ("efa", "own-key", "a key is not one that the provider chose"),
        ("efa", "no-delivery", "nothing would ever show that this write has landed"),
        ("cxi", "long-key", "a key is too long"),
        ("cxi", "unbound-region", "a buffer lacks the descriptor"),
        ("cxi", "bound-region", "closed an endpoint before the regions"),
        ("cxi", "other-addressing", "a target lies outside"),
        ("opx", "no-context", "an operation lacks a context"),
        ("psm3", "moved-context", "changed or moved a context"),
    ] {
        let output = run(provider, breach);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(&format!("breach: {message}")), "{provider} {breach}: {stderr}");
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    }
}

#[test]
fn writes_are_reordered_and_refused() {
    let (mut overtaken, mut reported_late) = (0, 0);
    // SAFETY: the pair keeps every rule.
    unsafe {
        let mut pair = Pair::open(c"efa");
        for round in 0..WORDS {
            (0..WORDS).for_each(|write| pair.write(write, round));
            let order = Vec::from_iter((0..WORDS).map(|_| pair.next_completion()));
            reported_late += usize::from(!order.is_sorted());
            overtaken += usize::from(pair.target.word(round) != WORDS as u64);
        }
        assert!(overtaken > 0 && reported_late > 0 && pair.refusals > 0);
    }
}

#[test]
fn software_moves_nothing_until_the_target_polls() {
    for provider in [c"efa", c"opx", c"psm3"] {
        // SAFETY: the pair keeps every rule.
        unsafe {
            let mut pair = Pair::open(provider);
            pair.write(1, 1);
            assert!((0..10_000).all(|_| pair.origin.poll().is_none()) && pair.target.word(1) == 0);
            pair.next_completion();
            assert_eq!(pair.target.word(1), 2);
        }
    }
}

#[test]
fn hardware_needs_no_poll_at_either_end() {
    // SAFETY: the pair keeps every rule.
    unsafe {
        let (mut pair, start) = (Pair::open(c"cxi"), Instant::now());
        pair.write(1, 1);
        while pair.target.word(1) != 2 {
            assert!(start.elapsed() < Duration::from_secs(60), "the write has not landed");
            thread::sleep(Duration::from_millis(1));
        }
    }
}
