//! Puts and gets move the right bytes, and no others.

use farside::raw::{Assert, Window};
use farside::{Hints, Result};

use crate::fixture::Fixture;
use crate::support::{Check, pattern};

crate::cases!(
    every_size_and_alignment: 1,
    small_and_large: 1 on every_flavour,
    to_oneself: 1 on every_flavour,
    sixty_four_mebibytes: 1,
    origin_buffers_inside_a_window: 1 on every_flavour,
    read_only_origin: 1 on every_flavour,
    bursts_of_middling_blocks: 1 on every_flavour,
    floods_meet_back_pressure: 1 on every_flavour,
);

/// Many times the depth of any queue.
const FLOOD: usize = 30_000;

/// Puts `bytes` between two guard zones, checks them at the target, and gets them back.
fn round_trip(
    check: &Check,
    window: &Fixture,
    step: usize,
    bytes: usize,
    skew: usize,
) -> Result<()> {
    let (size, at) = (check.size(), 8 + skew);
    let (target, origin) = ((check.rank() + step) % size, (check.rank() + size - step) % size);
    let framed = |rank| [&vec![0xee; at], &pattern(rank + bytes, bytes)[..], &[0xee; 8]].concat();
    let (source, mut sink) = (framed(check.rank()), vec![0xee; at + bytes + 8]);
    window.store(&sink);
    check.barrier()?;
    window.send(&source[at..at + bytes], target, at)?;
    window.flush(target)?;
    check.barrier()?;
    check.same(&window.own::<u8>()[..sink.len()], &framed(origin));
    window.fetch(&mut sink[at..at + bytes], target, at)?;
    window.flush_local(target)?;
    check.same(&sink, &source);
    check.barrier()
}

fn sweep(check: &Check, step: usize, exponents: &[u32]) -> Result<()> {
    let window = check.window::<u8>((1 << exponents.last().expect("some size")) + 32)?;
    window.lock_all(Assert::NONE)?;
    for power in exponents.iter().map(|exponent| 1_usize << exponent) {
        for (bytes, skew) in [(power - 1, 3), (power, 0), (power + 1, 1)] {
            round_trip(check, &window, step, bytes, skew)?;
        }
    }
    window.unlock_all()?;
    window.free()
}

fn every_size_and_alignment(check: &Check) -> Result<()> {
    sweep(check, 1 % check.size(), &Vec::from_iter(0..=20))
}

fn small_and_large(check: &Check) -> Result<()> {
    sweep(check, 1 % check.size(), &[3, 12, 17])
}

fn to_oneself(check: &Check) -> Result<()> {
    sweep(check, 0, &[0, 10, 17])
}

fn sixty_four_mebibytes(check: &Check) -> Result<()> {
    const BYTES: usize = 64 << 20;
    let window = check.window::<u8>(if check.rank() == check.last() { BYTES } else { 0 })?;
    let is_origin = check.rank() == 0;
    let data = pattern(64, if is_origin || check.rank() == check.last() { BYTES } else { 0 });
    let mut fetched = vec![0_u8; if is_origin { BYTES } else { 0 }];
    window.fence(Assert::NONE)?;
    window.send(&data[..fetched.len()], check.last(), 0)?;
    window.fence(Assert::NONE)?;
    if check.rank() == check.last() {
        check.same(&window.own::<u8>(), &data);
    }
    window.fetch(&mut fetched, check.last(), 0)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&fetched, &data[..fetched.len()]);
    window.free()
}

/// Such buffers are registered already, so they go without a copy.
fn origin_buffers_inside_a_window(check: &Check) -> Result<()> {
    const BYTES: usize = 100_000;
    let buffers = Fixture::from(Window::allocate(check, 2 * BYTES, 1, &Hints::default())?);
    let window = check.window::<u8>(BYTES)?;
    let data = pattern(check.rank(), BYTES);
    buffers.store(&data);
    window.fence(Assert::NONE)?;
    // SAFETY: both halves lie in `buffers`, which is left alone until the fences.
    let (from, into) =
        unsafe { std::slice::from_raw_parts_mut(buffers.base(), 2 * BYTES) }.split_at_mut(BYTES);
    window.send(from, check.next(), 0)?;
    window.fence(Assert::NONE)?;
    window.fetch(into, check.next(), 0)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&buffers.own::<u8>(), &data.repeat(2));
    window.free()?;
    buffers.free()
}

fn read_only_origin(check: &Check) -> Result<()> {
    static CONSTANT: [u8; 300_000] = [0x5a; 300_000];
    let window = check.window::<u8>(CONSTANT.len())?;
    window.fence(Assert::NONE)?;
    window.send(&CONSTANT, check.next(), 0)?;
    window.fence(Assert::NO_SUCCEED)?;
    check.same(&window.own::<u8>(), &CONSTANT);
    window.free()
}

/// A provider may gather these into one operation. Some bursts have a small block inside, and gets
/// of the one before among their puts.
fn bursts_of_middling_blocks(check: &Check) -> Result<()> {
    const LENGTHS: [usize; 7] = [8200, 12_288, 9001, 100, 16_384, 8193, 20_000];
    const HALF: usize = 100_000;
    let (window, target) = (check.window::<u8>(2 * HALF)?, check.next());
    let (mut earlier, mut sink) = (vec![0; HALF], vec![0_u8; HALF]);
    window.lock_all(Assert::NONE)?;
    for count in 1..=LENGTHS.len() {
        let (source, mut done) = (pattern(check.rank() + count, HALF), 0);
        let [here, there] = [count, count + 1].map(|turn| turn % 2 * HALF);
        let fetch = |sink: &mut [u8], at| window.fetch(sink, target, there + at);
        for (block, bytes) in LENGTHS[..count].iter().enumerate() {
            window.send(&source[done..done + bytes], target, here + done)?;
            if block == 4 {
                fetch(&mut sink[..10_000], 0)?;
            }
            done += bytes;
        }
        window.flush(target)?;
        for (part, at) in
            sink.chunks_mut(HALF / 10).zip((0..).step_by(HALF / 10)).skip(usize::from(count > 4))
        {
            fetch(part, at)?;
        }
        window.flush_local(target)?;
        check.same(&sink, &earlier);
        // Each burst covers the last that went to its half.
        earlier = [&source[..done], &vec![0; HALF - done]].concat();
    }
    window.unlock_all()?;
    window.free()
}

/// Every rank floods the last one, with no flush between: inline, through small stages, and
/// through bounce buffers. Then it gets a quarter back in the same way.
fn floods_meet_back_pressure(check: &Check) -> Result<()> {
    // A larger group must still fit the spare memory of the other variants.
    let flood = check.repeats(FLOOD).min(check.repeats(8 * FLOOD) / check.size());
    for (count, bytes) in [(flood, 8), (flood / 20, 3000)] {
        let (share, target) = (count * bytes, check.last());
        let window =
            check.window::<u8>(if check.rank() == target { share * check.size() } else { 0 })?;
        let source = pattern(check.rank(), share);
        let mut sink = vec![0_u8; count / 4 * bytes];
        let places = (check.rank() * share..).step_by(bytes);
        window.fence(Assert::NONE)?;
        for (piece, at) in source.chunks(bytes).zip(places.clone()) {
            window.send(piece, target, at)?;
        }
        window.fence(Assert::NONE)?;
        if check.rank() == target {
            let right: Vec<_> = (0..check.size()).flat_map(|rank| pattern(rank, share)).collect();
            check.same(&window.own::<u8>(), &right);
        }
        for (piece, at) in sink.chunks_mut(bytes).zip(places) {
            window.fetch(piece, target, at)?;
        }
        window.fence(Assert::NO_SUCCEED)?;
        check.same(&sink, &source[..sink.len()]);
        window.free()?;
    }
    Ok(())
}
