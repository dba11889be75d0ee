use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use super::*;
use crate::engine::loss::Cause;

const SECRET: u64 = 7;
const LIMIT: Duration = Duration::from_secs(60);

fn listening(rank: usize, secret: u64) -> (Arc<Lifelines>, Option<SocketAddr>) {
    let lifelines = Lifelines::new(rank, secret, None);
    let address = lifelines.listen(true, None);
    (lifelines, address)
}

fn await_lines(lifelines: &Lifelines, stages: &[Stage]) {
    let differ = |state: &mut State| !state.lines.iter().map(|line| &line.stage).eq(stages);
    let mut state = lifelines.state.lock();
    assert!(!lifelines.changed.wait_while_for(&mut state, differ, LIMIT).timed_out());
}

#[test]
fn lines_are_few_and_none_is_made_twice() {
    for size in (2..70).chain([4096_usize]) {
        let ends = |rank| dialled_by(rank, size).map(move |peer| (rank, peer));
        let lines: Vec<_> = (0..size).flat_map(ends).collect();
        let pairs: BTreeSet<_> = lines.iter().map(|&(a, b)| (a.min(b), a.max(b))).collect();
        assert_eq!(pairs.len(), lines.len(), "{size} ranks");
        assert!(lines.len() <= size * size.ilog2() as usize, "{size} ranks");
        // The ring alone carries a notice past any one rank.
        assert!((1..size).all(|rank| pairs.contains(&(rank - 1, rank))), "{size} ranks");
        assert!(pairs.contains(&(0, size - 1)), "{size} ranks");
    }
}

#[test]
fn strangers_stop_nothing_and_hide_no_death() {
    let [(victim, first), (survivor, second)] = [0, 1].map(|rank| listening(rank, SECRET));
    let (sender, losses) = mpsc::channel();
    survivor.start([first, second].into(), move |loss| sender.send(loss).unwrap()).unwrap();
    let call = || TcpStream::connect(second.unwrap()).unwrap();
    let _idle: Vec<_> = (0..100).map(|_| call()).collect();
    for garbage in [&[][..], &[0xff; 5], &[0; 16], &[0xff; 1000]] {
        call().write_all(garbage).unwrap();
    }
    let (foreign, _) = listening(0, SECRET + 1);
    foreign.start([first, second].into(), drop).unwrap();
    await_lines(&foreign, &[]);
    foreign.close();

    victim.start([first, second].into(), drop).unwrap();
    await_lines(&victim, &[Stage::Trusted]);
    assert!(survivor.state.lock().lines.len() <= 33);
    assert_eq!(survivor.await_loss(Duration::ZERO), None);
    victim.close();
    assert_eq!(losses.recv_timeout(LIMIT), Ok(Loss { cause: Cause::Died, rank: 0, witness: 1 }));
    survivor.close();
}

#[test]
fn a_line_that_is_refused_or_leads_elsewhere_is_no_loss() {
    let [refusing, echoing, mute] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = [&refusing, &echoing, &mute].map(|it| it.local_addr().ok());
    // It keeps its port, which another test might otherwise get.
    socket2::SockRef::from(&refusing).shutdown(Shutdown::Both).unwrap();
    std::thread::spawn(move || {
        let (stream, _) = echoing.accept()?;
        io::copy(&mut &stream, &mut &stream)
    });
    for (address, left) in addresses.into_iter().zip([&[][..], &[], &[Stage::Unproven]]) {
        let (lifelines, own) = listening(0, SECRET);
        lifelines.start([own, address].into(), drop).unwrap();
        await_lines(&lifelines, left);
        assert_eq!(lifelines.await_loss(LIMIT), None);
        lifelines.close();
    }
}

#[test]
fn only_a_rank_that_listens_without_running_is_suspended() {
    let [(asker, first), (asked, second)] = [0, 1].map(|rank| listening(rank, SECRET));
    asker.addresses.set([None, second].into()).unwrap();
    let is_suspended = asker.patience().is_suspended;
    assert_eq!([0, 1, 1].map(&*is_suspended), [false, true, true]);
    asked.start([first, second].into(), drop).unwrap();
    let started = std::time::Instant::now();
    while is_suspended(1) {
        assert!(started.elapsed() < LIMIT);
    }
    asked.close();
}
