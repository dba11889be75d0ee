//! The libfabric provider, on those of libfabric's that need no adapter.
//!
//! `FARSIDE_TEST_FABRICS` replaces the providers under test, "tcp sockets tcp;ofi_rxm".

mod contexts;
mod pair;

use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::FromRawFd;

use contexts::{Job, repeat_until};
use farside_providers::fabric::{self, Fabric};
use farside_providers::{Atomic, Config, Fault, Post, Sleep, Transport};
use pair::{ORIGIN, Pair, Rank, TARGET, config};
use socket2::SockRef;

fn each_provider(test: impl Fn(&str)) {
    let providers =
        std::env::var("FARSIDE_TEST_FABRICS").unwrap_or("tcp sockets tcp;ofi_rxm".into());
    for provider in providers.split(' ') {
        println!("on {provider}");
        test(provider);
    }
}

fn opening(provider: &str) -> impl Fn(&Config) -> Fabric {
    move |config| Fabric::open(provider, config).unwrap()
}

fn each_pair(words: usize, test: impl Fn(Pair<Fabric>)) {
    each_provider(|provider| test(Pair::open(&opening(provider), words)));
}

fn each_job(case: impl Fn(Job<Fabric>)) {
    each_provider(|it| case(Job::new([0, 1].map(|rank| Fabric::open(it, &config(rank)).unwrap()))));
}

#[test]
fn a_reported_ticket_means_that_its_write_and_all_before_it_have_landed() {
    each_provider(|it| {
        pair::a_reported_ticket_means_that_its_write_and_all_before_it_have_landed(&opening(it))
    });
}

#[test]
fn large_transfers_cross_in_both_directions_at_once() {
    each_provider(|it| pair::large_transfers_cross_in_both_directions_at_once(&opening(it)));
}

#[test]
fn frames_keep_their_order_under_back_pressure() {
    each_provider(|it| pair::frames_keep_their_order_under_back_pressure(&opening(it)));
}

#[test]
fn a_frame_outlives_its_sender() {
    each_provider(|it| pair::a_frame_outlives_its_sender(&opening(it)));
}

#[test]
fn a_sleeping_target_wakes_for_connections_operations_and_frames() {
    each_provider(|it| {
        pair::a_sleeping_target_wakes_for_connections_operations_and_frames(&opening(it))
    });
}

#[test]
fn an_aborted_target_is_untouched_and_reported_lost() {
    each_provider(|it| pair::an_aborted_target_is_untouched_and_reported_lost(&opening(it)));
}

#[test]
fn atomics_in_flight_keep_their_own_operands() {
    each_pair(1000, |mut pair| {
        assert!(pair.origin.endpoint.capabilities().has_atomics());
        for addend in 0..1000 {
            pair.post(|pair| pair.update(Atomic::FetchAdd(addend), addend as usize));
        }
        pair.poll_until(|pair| pair.origin.news.through[TARGET] == 1000);
        for (expected, left) in [(7, 499_500), (499_500, 9)] {
            pair.complete(TARGET, |pair| pair.update(Atomic::CompareSwap { expected, new: 9 }, 0));
            assert_eq!((pair.origin.memory[0], pair.target.memory[0]), (499_500, left));
        }
    });
}

#[test]
fn a_stalled_peer_leaves_room_for_others() {
    each_pair(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        // Atomics, because a device may complete writes without its host.
        while pair.update(Atomic::FetchAdd(1), 0).unwrap() != Post::Busy {}
        repeat_until(|| {
            pair.origin.poll().unwrap();
            pair.put(ORIGIN, 0, 5).unwrap() != Post::Busy
        });
        repeat_until(|| {
            pair.origin.poll().unwrap();
            pair.origin.news.through[ORIGIN] == 1
        });
        assert_eq!((pair.origin.memory[0], pair.origin.news.through[TARGET]), (5, 1));
    });
}

/// Where an endpoint on IPv4 listens. Its address starts with a length and a `sockaddr_in`.
fn listener(fabric: &Fabric) -> SocketAddr {
    let [_, _, _, high, low, a, b, c, d, ..] = fabric.address()[..] else { panic!("too short") };
    SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low])))
}

/// With small ones the test above hangs, but only now and then.
#[test]
fn sockets_has_large_receive_buffers_at_both_ends() {
    let mut pair = Pair::open(&opening("sockets"), 1);
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
    let mut buffers = Vec::new();
    for entry in std::fs::read_dir("/proc/self/fd").unwrap() {
        let fd = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: it is never closed, and anything but an open socket only fails the queries.
        let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(fd) });
        if let (Ok(near), Ok(far)) = (socket.local_addr(), socket.peer_addr())
            && [near, far].contains(&listener(&pair.target.endpoint))
        {
            buffers.push(SockRef::from(&*socket).recv_buffer_size().unwrap());
        }
    }
    assert!(buffers.len() >= 2 && buffers.iter().all(|&bytes| bytes >= 2 << 20), "{buffers:?}");
}

#[test]
fn an_operation_that_software_performs_asks_for_a_poll() {
    each_pair(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        assert_eq!(pair.put(TARGET, 0, 2).unwrap(), Post::Queued(2));
    });
}

#[test]
fn tcp_by_its_full_name_has_a_descriptor_that_survives_abort() {
    assert_eq!(
        Rank::open(&opening("tcp"), ORIGIN, 1).endpoint.prepare_sleep().unwrap(),
        Sleep::Briefly
    );
    let mut rank = Rank::open(&opening("tcp;ofi_rxm"), ORIGIN, 1);
    let mut sleep = Sleep::NotNow;
    repeat_until(|| !rank.poll_if_woken(&mut sleep));
    let Sleep::Until(descriptor) = sleep else { unreachable!("only a descriptor lets it sleep") };
    rank.endpoint.abort();
    // SAFETY: it takes no pointer.
    assert!(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0, "the descriptor is open");
}

#[test]
fn one_node_keeps_to_loopback() {
    for provider in ["tcp", "sockets"] {
        assert!(listener(&Fabric::open(provider, &config(0)).unwrap()).ip().is_loopback());
        let devices = fabric::devices(provider).unwrap();
        let loopback = devices.iter().find(|device| device.name == "lo").unwrap();
        assert!(
            loopback.details.starts_with("127.0.0.1") && loopback.details.contains("libfabric")
        );
    }
}

#[test]
fn bad_settings_name_their_cure() {
    for provider in ["no-such-provider", "", "t\0cp"] {
        let error = fabric::devices(provider).unwrap_err();
        assert!(error.fault() == Fault::NoDevice && error.to_string().contains("fi_info -l"));
    }
    let config = Config { device: Some("no-such-device".into()), ..config(0) };
    let error = Fabric::open("tcp", &config).err().unwrap();
    let message = error.to_string();
    assert_eq!(error.fault(), Fault::NoDevice);
    assert!(message.split_once("one of:").unwrap().1.contains("lo"), "{message}");

    let mut rank = Rank::open(&opening("tcp"), ORIGIN, 1);
    let error = rank.endpoint.connect(&[rank.endpoint.address(), Vec::new()]).unwrap_err();
    assert!(error.to_string().contains("FARSIDE_PROVIDER"), "{error}");
}

#[test]
fn loading_leaves_signals_alone() {
    fabric::devices("tcp").unwrap();
    // SAFETY: all zeroes is a valid action, and the call only fills it in.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTERM, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    assert_eq!(handler, libc::SIG_DFL);
}

#[test]
fn a_context_reaches_every_rank_unannounced() {
    each_job(contexts::every_operation_reaches_every_rank_unannounced);
}

/// They are more than the address vector was made for.
#[test]
fn each_context_gets_its_own_answers_in_order() {
    each_job(|job| {
        // An endpoint of `tcp` takes about 100 MB.
        let are_cheap = job.firsts[0].endpoint.capabilities().device.contains("`sockets`");
        contexts::each_gets_its_own_answers_in_order(job, if are_cheap { 40 } else { 3 });
    });
}

#[test]
fn contexts_update_one_word_from_their_threads() {
    each_job(contexts::threads_update_one_word_at_once);
}

#[test]
fn contexts_and_first_endpoints_close_in_either_order() {
    each_job(contexts::an_endpoint_outlives_the_others_of_its_rank);
}

#[test]
fn errors_about_a_context_name_its_rank() {
    each_job(contexts::a_bad_address_is_refused_and_takes_no_number);
    each_job(contexts::the_loss_of_a_context_names_its_rank);
}
