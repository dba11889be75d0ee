//! Bursts stay bursts: with a local flush or a request after each operation, and as lists.

mod support;

use farside::{Access, Hints, Op, Result, Window, World};
use farside_libibverbs::{Counts, Machine, Network};
use support::{Run, is_rank, model, this_test_on_ranks};

const BURST: usize = 256;

/// Checks that the `cost` of a burst of `issue` is at most an eighth of one for each operation.
fn costs_little(
    issue: fn(&Access<u32>, usize) -> Result<()>,
    cost: fn(Counts) -> u64,
) -> Result<()> {
    if !is_rank() {
        let network = Network::new();
        let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1 --provider verbs", &[]);
        job.envs(network.variables("late=20")).run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let window = Window::allocate(&world, 2 * BURST, &Hints::default())?.into_passive()?;
    if world.rank() == 0 {
        let (all, machine) = (window.lock_all()?, Machine::current());
        let burst = |_| {
            machine.reset_counts();
            (0..BURST).try_for_each(|n| issue(&all, n).and_then(|()| all.flush_local(1)))?;
            all.flush(1).map(|()| cost(machine.counts()))
        };
        // The first connects, and the timer cuts a burst whose thread loses its core.
        let costs = (0..10).map(burst).collect::<Result<Vec<_>>>()?;
        assert!(costs.iter().any(|cost| (1..=BURST as u64 / 8).contains(cost)), "{costs:?}");
    }
    window.free()
}

#[test]
fn accumulates_share_their_frames() -> Result<()> {
    costs_little(|all, n| all.accumulate_value(1, (1, n % 7), Op::Sum), |counts| counts.sends)
}

#[test]
fn adjacent_puts_share_their_round_trips() -> Result<()> {
    costs_little(|all, n| all.put_value(1, (1, n)), |counts| counts.round_trips)
}

#[test]
fn scattered_puts_share_their_round_trips() -> Result<()> {
    costs_little(|all, n| all.put_value(1, (1, 2 * n)), |counts| counts.round_trips)
}

#[test]
fn requests_share_their_doorbells_and_frames() -> Result<()> {
    if !is_rank() {
        let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1", &[]);
        job.envs(model("ports=a late=20")).run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let window = Window::<u32>::allocate(&world, BURST, &Hints::default())?.into_passive()?;
    if world.rank() == 0 {
        let (all, machine) = (window.lock_all()?, Machine::current());
        for fetches in [false, true] {
            let burst = |_| {
                machine.reset_counts();
                with_requests(&all, &mut [0; BURST], fetches).map(|()| machine.counts().doorbells)
            };
            let costs = (0..10).map(burst).collect::<Result<Vec<_>>>()?;
            assert!(costs.iter().any(|cost| (1..=BURST as u64 / 8).contains(cost)), "{costs:?}");
        }
    }
    window.free()
}

/// Gets or fetch-adds each element of rank 1 with a request, and then waits for each.
fn with_requests(all: &Access<u32>, results: &mut [u32], adds: bool) -> Result<()> {
    all.scope(|access| {
        let issue = |(index, result)| match adds {
            false => access.request_get(result, (1, index % BURST)),
            true => access.request_get_accumulate(&[1], result, (1, index % BURST), Op::Sum),
        };
        let requests = results.chunks_mut(1).enumerate().map(issue).collect::<Result<Vec<_>>>()?;
        requests.into_iter().try_for_each(|request| request.wait().map(drop))
    })
}

/// The TCP segments with data that this process has sent and received. On loopback a segment holds
/// at least one message, unless that is longer than any frame.
fn segments() -> u64 {
    /// Where `tcpi_data_segs_in` and `tcpi_data_segs_out` lie in Linux's `tcp_info`.
    const FIELDS: [usize; 2] = [38, 39];
    let of_socket = |descriptor| {
        let (mut info, mut bytes) = ([0_u32; 40], 160);
        let start = info.as_mut_ptr().cast();
        // SAFETY: the buffer has that length. It stays zero unless the descriptor is a TCP socket.
        unsafe { libc::getsockopt(descriptor, libc::SOL_TCP, libc::TCP_INFO, start, &mut bytes) };
        FIELDS.iter().map(|&field| u64::from(info[field])).sum::<u64>()
    };
    (0..256).map(of_socket).sum()
}

#[test]
#[ignore = "slow without optimisation"]
fn over_tcp_lists_and_requests_take_few_messages() -> Result<()> {
    const PLACES: usize = 1_000_000;
    const WORDS: usize = 1 << 16;
    if !is_rank() {
        this_test_on_ranks("-n 2 --ranks-per-node 1 --provider tcp", &[]).run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let words = Window::<u64>::allocate(&world, WORDS, &Hints::default())?.into_passive()?;
    let halves = Window::<u32>::allocate(&world, BURST, &Hints::default())?.into_passive()?;
    if world.rank() == 0 {
        // The least of a few, since the timer cuts a batch whose thread loses its core.
        let cost = |work: &mut dyn FnMut() -> Result<()>| {
            let mut once = || {
                let before = segments();
                work().map(|()| segments() - before).unwrap()
            };
            once().min(once()).min(once())
        };
        let (all, mut random) = (words.lock_all()?, fastrand::Rng::with_seed(1));
        let places = Vec::from_iter((0..PLACES).map(|_| (1, random.usize(..WORDS))));
        let mut values = vec![1; PLACES];
        let updates = cost(&mut || all.update(&values, &places, Op::Sum).and(all.flush(1)));
        let gets = cost(&mut || all.scope(|access| access.gather(&mut values, &places)));
        assert!([updates, gets].iter().all(|it| (50..=2000).contains(it)), "{updates}, {gets}");

        let (all, mut results) = (halves.lock_all()?, vec![0; 40_000]);
        let requests = cost(&mut || with_requests(&all, &mut results, false));
        let plain = cost(&mut || {
            let mut gets = results.chunks_mut(1);
            all.scope(|access| gets.try_for_each(|result| access.get(result, (1, 0))))
        });
        println!("updates {updates}, gets {gets}, requests {requests}, plain gets {plain}");
        assert!(requests <= 2 * plain, "{requests} with requests, {plain} without");
    }
    words.free().and(halves.free())
}
