//! The `tcp` provider, on loopback.

mod contexts;
mod pair;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use contexts::{Job, repeat_until};
use farside_providers::tcp::{self, Tcp};
use farside_providers::{Access, Config, Fault, PeerTimeout, Post, Remote, Transport, Wake};
use pair::{ORIGIN, Pair, Rank, TARGET, config, first_error};

fn open(config: &Config) -> Tcp {
    Tcp::open(config).unwrap()
}

fn job() -> Job<Tcp> {
    Job::new([0, 1].map(|rank| open(&config(rank))))
}

/// Where an endpoint listens, and its token.
fn listener(endpoint: &Tcp) -> (SocketAddr, u64) {
    let (address, token): (Option<_>, _) = postcard::from_bytes(&endpoint.address()).unwrap();
    (address.unwrap(), token)
}

fn connected(words: usize) -> Pair<Tcp> {
    let mut pair = Pair::open(&open, words);
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 0));
    pair
}

#[test]
fn a_reported_ticket_means_that_its_write_and_all_before_it_have_landed() {
    pair::a_reported_ticket_means_that_its_write_and_all_before_it_have_landed(&open);
}

#[test]
fn large_transfers_cross_in_both_directions_at_once() {
    pair::large_transfers_cross_in_both_directions_at_once(&open);
}

#[test]
fn frames_keep_their_order_under_back_pressure() {
    pair::frames_keep_their_order_under_back_pressure(&open);
}

#[test]
fn a_frame_outlives_its_sender() {
    pair::a_frame_outlives_its_sender(&open);
}

#[test]
fn a_sleeping_target_wakes_for_connections_operations_and_frames() {
    pair::a_sleeping_target_wakes_for_connections_operations_and_frames(&open);
}

#[test]
fn an_aborted_target_is_untouched_and_reported_lost() {
    pair::an_aborted_target_is_untouched_and_reported_lost(&open);
}

#[test]
fn a_frame_stays_behind_a_long_write_and_a_fence_behind_a_read() {
    const WORDS: usize = 4 << 20;
    let mut pair = connected(WORDS);
    pair.origin.memory.fill(7);
    let (all, there) = (pair.origin.local(0, WORDS), pair.target.region.remote);
    // SAFETY: the buffer outlives the endpoint.
    pair.post(|pair| unsafe { pair.origin.endpoint.write(TARGET, all, there) });
    // The socket is full, so this is copied.
    assert!(pair.origin.endpoint.send(TARGET, &vec![1; 9000], Wake::Always).unwrap());
    pair.poll_until(|pair| !pair.target.news.frames.is_empty());
    assert!(pair.target.news.frames == [[1; 9000]] && pair.target.memory.iter().all(|&it| it == 7));

    pair.target.memory.fill(8);
    // SAFETY: as above.
    pair.post(|pair| unsafe { pair.origin.endpoint.read(TARGET, all, there) });
    pair.poll_until(|pair| pair.origin.endpoint.fence(TARGET).unwrap() == Post::Done);
    assert!(pair.origin.memory.iter().all(|&word| word == 8));
}

#[test]
fn ranks_that_call_each_other_at_once_lose_no_frame() {
    for seed in 0..200 {
        let (Pair { origin, target }, mut random) =
            (Pair::open(&open, 1), fastrand::Rng::with_seed(seed));
        let (mut ranks, mut sent) = ([origin, target], [0_u8; 2]);
        repeat_until(|| {
            let own = random.usize(..2);
            if random.bool() && sent[own] < 5 {
                let has_left = ranks[own].endpoint.send(1 - own, &[sent[own]], Wake::Always);
                sent[own] += u8::from(has_left.unwrap());
            } else {
                ranks[own].poll().unwrap();
            }
            ranks.iter().all(|rank| rank.news.frames.len() == 5)
        });
        assert!(ranks.iter().all(|rank| rank.news.frames.concat() == [0, 1, 2, 3, 4]), "{seed}");
    }
}

#[test]
fn a_rank_that_leaves_with_unread_bytes_is_missed_only_when_it_is_needed() {
    let mut pair = connected(1);
    assert!(pair.origin.endpoint.send(TARGET, b"unread", Wake::Always).unwrap());
    pair.target.endpoint.abort();
    repeat_until(|| pair.origin.poll().unwrap());
    assert_eq!(pair.origin.news.closed, [TARGET]);
    assert_eq!(pair.put(TARGET, 0, 1).unwrap_err().fault(), Fault::PeerLost(TARGET));
}

#[test]
fn a_rank_that_is_gone_before_the_first_call_is_lost() {
    let mut pair = Pair::open(&open, 1);
    pair.target.endpoint.abort();
    let error = first_error(|| pair.put(TARGET, 0, 1).and_then(|_| pair.origin.poll()));
    assert_eq!(error.fault(), Fault::PeerLost(TARGET));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_silent_network_loses_a_peer_but_a_full_buffer_does_not() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let run = |command: &mut Command| assert!(command.status().unwrap().success());
    if env::var_os("IS_ISOLATED").is_none() {
        let mut again = Command::new("unshare");
        again.args(["--net", "--map-root-user"]).arg(env::current_exe().unwrap());
        return run(again.args(["--ignored", "a_silent_network"]).env("IS_ISOLATED", "1"));
    }
    let set_loopback = |state| run(Command::new("ip").args(["link", "set", "lo", state]));
    set_loopback("up");
    let peer_timeout = PeerTimeout { duration: TIMEOUT, ..PeerTimeout::default() };
    let open = |it: &Config| open(&Config { peer_timeout: peer_timeout.clone(), ..it.clone() });
    let [mut idle, mut busy, mut full] = [1, 1, 4 << 20].map(|words| {
        let mut pair = Pair::open(&open, words);
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 0));
        pair
    });
    let (all, there) = (full.origin.local(0, 4 << 20), full.target.region.remote);
    // SAFETY: the buffer outlives the endpoint.
    full.post(|pair| unsafe { pair.origin.endpoint.write(TARGET, all, there) });
    let start = Instant::now();
    while start.elapsed() < 8 * TIMEOUT {
        full.origin.poll().unwrap();
        thread::sleep(Duration::from_millis(1));
    }
    full.poll_until(|pair| pair.origin.news.through[TARGET] == 2);

    set_loopback("down");
    assert_ne!(busy.put(TARGET, 0, 1).unwrap(), Post::Busy);
    for pair in [&mut busy, &mut idle] {
        assert_eq!(first_error(|| pair.origin.poll()).fault(), Fault::PeerLost(TARGET));
    }
}

#[test]
fn memory_outside_a_region_is_never_touched() {
    let wrongs: [fn(&mut Rank<Tcp>) -> Remote; 4] = [
        |target| target.region.remote.plus(9),
        |target| Remote { key: !target.region.remote.key, ..target.region.remote },
        |target| {
            let start = target.memory.as_mut_ptr().cast();
            // SAFETY: the memory outlives the endpoint.
            unsafe { target.endpoint.register(start, 16, Access::Local) }.unwrap().remote
        },
        |target| {
            let start = target.memory.as_mut_ptr().cast();
            // SAFETY: as above.
            let region = unsafe { target.endpoint.register(start, 16, Access::Remote) }.unwrap();
            let remote = region.remote;
            target.endpoint.deregister(region);
            remote
        },
    ];
    for wrong in wrongs {
        let mut pair = connected(2);
        let remote = wrong(&mut pair.target);
        // SAFETY: the source is a word.
        pair.post(|pair| unsafe {
            pair.origin.endpoint.write_inline(TARGET, &[9; 8][0], 8, remote)
        });
        assert!(first_error(|| pair.target.poll()).to_string().contains("rank 0 sent a packet"));
        assert_eq!(pair.target.memory, [0; 2]);
    }
}

#[test]
fn a_caller_without_the_token_is_hung_up_on_and_silent_ones_keep_nobody_out() {
    let mut pair = Pair::open(&open, 1);
    let (address, token) = listener(&pair.target.endpoint);
    let call = || TcpStream::connect(address).unwrap();
    let (mut stranger, silent) = (call(), Vec::from_iter((0..100).map(|_| call())));
    stranger.write_all(bytemuck::bytes_of(&[token ^ 1, 5, 0])).unwrap();
    for mut caller in [&stranger, &silent[0]] {
        caller.set_nonblocking(true).unwrap();
        pair.poll_until(|_| caller.read(&mut [0; 1]).is_ok_and(|bytes| bytes == 0));
    }
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 3));
    assert_eq!(pair.target.memory, [3]);
}

#[test]
fn one_node_keeps_to_loopback_and_bad_settings_name_their_cure() {
    let mut endpoint = open(&config(ORIGIN));
    assert!(listener(&endpoint).0.ip().is_loopback());
    assert!(tcp::devices().unwrap().iter().any(|it| it.name == "lo" && it.details == "127.0.0.1"));
    let error = endpoint.connect(&[endpoint.address(), Vec::new()]).unwrap_err();
    assert!(error.to_string().contains("FARSIDE_PROVIDER"), "{error}");

    let error = Tcp::open(&Config { device: Some("nonesuch".into()), ..config(0) }).err().unwrap();
    assert_eq!(error.fault(), Fault::NoDevice);
    assert!(error.to_string().split_once("one of:").unwrap().1.contains("lo"), "{error}");
}

#[test]
fn contexts_reach_every_rank_and_get_their_own_answers() {
    contexts::every_operation_reaches_every_rank_unannounced(job());
    contexts::each_gets_its_own_answers_in_order(job(), 40);
    contexts::an_endpoint_outlives_the_others_of_its_rank(job());
}

#[test]
fn errors_about_a_context_name_its_rank() {
    contexts::a_bad_address_is_refused_and_takes_no_number(job());
    contexts::the_loss_of_a_context_names_its_rank(job());
}
