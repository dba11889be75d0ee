//! What the fast paths on shared memory cost, by callgrind. Only a release build can pass.

mod support;

use support::{COUNT_INSTRUCTIONS, FARSIDE, Run, command};

#[test]
fn a_put_and_its_flush_take_at_most_50_instructions() {
    let script = format!("{COUNT_INSTRUCTIONS} instructions put_latency");
    let outcome = command("bash").args(["-euc", &script]).env("F", FARSIDE).run().succeeds();
    let instructions: u32 = outcome.stdout.trim().parse().unwrap();
    assert!((5..=50).contains(&instructions), "{outcome}");
}
