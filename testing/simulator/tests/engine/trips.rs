//! What notified access, ordering, handles and registered buffers save, in messages and waits.

use farside_providers::{Completion, Order};
use farside_simulator::{self as sim, Conditions};

use super::{Rank, run};
use farside::raw::{
    Allocation, Assert, Buffer, Element, Handle, Place, Registration, Shape, Window,
};
use farside::{Hints, Op, Result, Signal};

const BYTES: usize = 100_000;

/// What a call cost its origin.
#[derive(Debug, PartialEq, Eq)]
enum Cost {
    /// So many messages, none of which it waited for.
    Sent(usize),
    RoundTrip,
}

fn never_busy(conditions: Conditions) -> Conditions {
    Conditions { busy_percent: 0, ..conditions }
}

fn ordering_adapter() -> Conditions {
    never_busy(Conditions::adapter(1)).offloaded(Order::Connected, Completion::Visible)
}

/// Runs `call` on an idle link to rank 1.
fn cost(rank: &Rank, window: &Window, call: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let (before, started) = (rank.traffic(), sim::now());
    call()?;
    let messages = (rank.traffic() - before).messages;
    let cost = if sim::now() == started { Cost::Sent(messages) } else { Cost::RoundTrip };
    window.flush(1).map(|()| cost)
}

/// A notified put, get, sum of integers and sum of reals, then both signals, then an ordered pair.
fn costs_of_news(conditions: Conditions) -> Vec<Cost> {
    let program = |rank: &Rank| {
        let mut window = Window::allocate(&rank.world, 64, 8, &Hints::default())?;
        window.set_counters(1)?;
        if rank.world.rank() == 1 {
            assert_eq!(window.counter(0)?.wait(4)?, 4);
            assert_eq!(window.wait_until(1, |word| word > 5)?, 7);
            return window.free().map(|()| Vec::new());
        }
        let (mut word, shape) = (0_u64, Shape::contiguous(8));
        let start = (&raw mut word).cast::<u8>();
        let (buffer, place) = (Buffer::new(start, shape), Place::new(1, 0, shape).notifying(0));
        window.lock_all(Assert::NO_CHECK)?;
        window.order(1)?;
        // SAFETY: the word outlasts each flush.
        let calls: [&dyn Fn() -> Result<()>; 7] = unsafe {
            [
                &|| window.put_notify(start, 8, 1, 0, 0),
                &|| window.get_shaped(buffer, place),
                &|| window.accumulate(buffer, place, Element::U64, Op::Sum),
                &|| window.accumulate(buffer, place, Element::F64, Op::Sum),
                &|| window.put_signal(start, 8, 1, 0, 1, Signal::Set(5)),
                &|| window.put_signal(start, 8, 1, 0, 1, Signal::Add(2)),
                &|| window.put(start, 8, 1, 2).and(window.order(1)).and(window.put(start, 8, 1, 3)),
            ]
        };
        let costs = calls.into_iter().map(|call| cost(rank, &window, call)).collect();
        window.unlock_all().and(window.free()).and(costs)
    };
    run(2, conditions, program).swap_remove(0)
}

#[test]
fn news_takes_one_trip_on_a_reliable_connection() {
    // The third message is the fence behind a read or an atomic. A write stays behind a write by
    // an atomic and a fence.
    assert_eq!(costs_of_news(ordering_adapter()), [2, 3, 3, 1, 2, 2, 4].map(Cost::Sent));
}

#[test]
fn news_shares_the_frame_of_its_data_on_a_software_provider() {
    // The ordered pair is still gathering.
    let costs = costs_of_news(never_busy(Conditions::software(1)));
    assert_eq!(costs, [1, 1, 1, 1, 1, 1, 0].map(Cost::Sent));
}

#[test]
fn news_waits_for_its_data_where_nothing_keeps_an_order() {
    let conditions = ordering_adapter().offloaded(Order::None, Completion::Visible);
    let mut expected = [(); 7].map(|()| Cost::RoundTrip);
    // Reals go to the agent, in one frame with their notification.
    expected[3] = Cost::Sent(1);
    assert_eq!(costs_of_news(conditions), expected);
}

#[test]
fn a_handle_spares_the_first_access_its_look_up() {
    run(2, ordering_adapter(), |rank| {
        let window = Window::dynamic(&rank.world, &Hints::default())?;
        let mut words = [0_u64; 2];
        let starts = words.each_mut().map(|word| std::ptr::from_mut(word).cast::<u8>());
        // SAFETY: the words outlast the window.
        let [_, address] = starts.map(|start| unsafe { window.attach(start, 8) });
        let address = rank.world.all_gather(&address?)?[1].displacement();
        let handle: Handle = rank.world.all_gather(&window.handle(starts[0])?)?[1];
        if rank.world.rank() == 0 {
            window.lock_all(Assert::NO_CHECK)?;
            // SAFETY: so short an origin is copied.
            let put = |at| unsafe { window.put(7_u64.to_ne_bytes().as_ptr(), 8, 1, at) };
            let by_handle = || put(window.resolve(&handle, 0, 8)?.1);
            assert_eq!(cost(rank, &window, by_handle)?, Cost::Sent(1));
            assert_eq!(cost(rank, &window, || put(address))?, Cost::RoundTrip);
            window.unlock_all()?;
        }
        window.free()?;
        assert_eq!(words, [7 * rank.world.rank() as u64; 2]);
        Ok(())
    });
}

#[test]
fn registered_memory_goes_in_one_write_also_through_a_context() {
    run(2, ordering_adapter(), |rank| {
        let world = rank.world.clone();
        let window = Window::allocate(&world, BYTES, 1, &Hints::default())?;
        if world.rank() == 0 {
            window.lock_all(Assert::NO_CHECK)?;
            let allocation = Allocation::new(&world, BYTES, 1)?;
            let (context, mut own) = (window.context()?, vec![0; BYTES]);
            let own = own.as_mut_ptr();
            let costs = |start| {
                // SAFETY: the origin outlasts the flush.
                let put = |via: &Window| cost(rank, via, || unsafe { via.put(start, BYTES, 1, 0) });
                Ok::<_, farside::Error>([put(&window)?, put(&context)?])
            };
            assert_eq!(costs(allocation.start())?, [1, 1].map(Cost::Sent));
            // SAFETY: the memory outlasts both. The inner one must not hide the outer.
            let registrations = unsafe {
                [Registration::new(&world, own, BYTES)?, Registration::new(&world, own, 8)?]
            };
            assert_eq!(costs(own)?, [1, 1].map(Cost::Sent));
            drop(registrations);
            // In bounce buffers of 16 KiB.
            assert_eq!(costs(own)?, [7, 7].map(Cost::Sent));
            drop(context);
            window.unlock_all()?;
        }
        window.free()
    });
}
