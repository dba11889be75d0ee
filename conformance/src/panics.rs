//! A rank that has caught a panic cannot make the calls that others wait for, so they get an error.

use farside::raw::{self, Assert};
use farside::{ErrorKind, Hints, Result, Window};

use crate::support::{Check, dawdle};
use crate::typed::{unwind, unwinds};

crate::cases!(
    out_of_a_fence: 2,
    out_of_a_post: 2,
    out_of_a_start: 2,
    out_of_a_turn: 2,
    past_a_window: 2,
    a_raw_window_is_dropped_inside_an_epoch: 2,
);

/// The last rank unwinds out of `leave` and keeps the window, while the others `wait`. They get
/// there once before it and once after.
fn breaks_the_window(
    check: &Check,
    leave: impl Fn(&mut Window<u8>) -> Result<()>,
    wait: impl Fn(&mut Window<u8>) -> Result<()>,
) -> Result<()> {
    for late in [0, check.last()] {
        let mut window = Window::allocate(check, 1, &Hints::default())?;
        if check.rank() == late {
            dawdle();
        }
        if check.rank() == check.last() {
            unwinds(check, || leave(&mut window));
        } else {
            check.refused(wait(&mut window), ErrorKind::Mismatch);
        }
        check.refused(window.local(), ErrorKind::Mismatch);
        check.barrier()?;
    }
    Ok(())
}

fn others(check: &Check) -> Vec<usize> {
    (0..check.last()).collect()
}

fn out_of_a_fence(check: &Check) -> Result<()> {
    breaks_the_window(check, |it| it.fence(|_| unwind()), |it| it.fence(|_| Ok(())))
}

/// The post itself has left, so it is the second epoch that cannot end.
fn out_of_a_post(check: &Check) -> Result<()> {
    let target = check.last();
    let put = |it: &mut Window<u8>| it.start(&[target], |epoch| epoch.put_value(1, (target, 0)));
    breaks_the_window(check, |it| it.post(&others(check), |_| unwind()), |it| put(it).and(put(it)))
}

fn out_of_a_start(check: &Check) -> Result<()> {
    let expose = |it: &mut Window<u8>| it.post(&[check.last()], |_| Ok(()));
    breaks_the_window(check, |it| it.start(&others(check), |_| unwind()), expose)
}

fn out_of_a_turn(check: &Check) -> Result<()> {
    for culprit in [0, check.last()] {
        let group = check.split(Some(0), 0)?.expect("a colour was given");
        if check.rank() == culprit {
            unwinds(check, || group.in_turn(unwind)?);
        } else {
            check.refused(group.in_turn(|| ()), ErrorKind::Mismatch);
        }
        check.barrier()?;
    }
    Ok(())
}

/// No epoch is open when the panic drops it.
fn past_a_window(check: &Check) -> Result<()> {
    let window = Window::<u8>::allocate(check, 1, &Hints::default())?;
    if check.rank() == check.last() {
        unwinds(check, || unwind().and_then(|()| window.free()));
    } else {
        check.refused(window.free(), ErrorKind::Mismatch);
    }
    check.barrier()
}

fn a_raw_window_is_dropped_inside_an_epoch(check: &Check) -> Result<()> {
    let window = raw::Window::allocate(check, 1, 1, &Hints::default())?;
    window.fence(Assert::NO_PRECEDE)?;
    if check.rank() != check.last() {
        check.refused(window.fence(Assert::NO_SUCCEED), ErrorKind::Mismatch);
    }
    drop(window);
    check.barrier()
}
