//! The examples print what they promise, wherever their ranks are placed.

mod support;

use std::path::Path;

use support::{FARSIDE, Run, farside};

const PLACEMENTS: [&str; 3] =
    ["", "--provider tcp --ranks-per-node 1", "--provider tcp --ranks-per-node 2"];

#[track_caller]
fn prints(example: &str, ranks: usize, expected: &str) {
    prints_in(&PLACEMENTS, example, ranks, expected);
}

#[track_caller]
fn prints_in(placements: &[&str], example: &str, ranks: usize, expected: &str) {
    let program = Path::new(FARSIDE).with_file_name("examples").join(example);
    assert!(program.exists(), "{program:?} is missing; run `cargo build --workspace --examples`");
    for placement in placements {
        let mut job = farside(format!("run -n {ranks} {placement}").split_whitespace());
        let outcome = job.arg(&program).run().succeeds();
        assert_eq!(outcome.stdout, expected, "{example} {placement}\n{outcome}");
    }
}

fn on_each_rank(ranks: usize, text: &str) -> String {
    (0..ranks).map(|rank| format!("rank {rank}: {text}\n")).collect()
}

#[test]
fn ring() {
    prints("ring", 4, "rank 0: 3 1\nrank 1: 0 2\nrank 2: 1 3\nrank 3: 2 0\n");
    prints("ring", 1, "rank 0: 0 0\n");
}

#[test]
fn ring_of_64_ranks() {
    let line = |rank| format!("rank {rank}: {} {}\n", (rank + 63) % 64, (rank + 1) % 64);
    prints_in(&PLACEMENTS[..2], "ring", 64, &(0..64).map(line).collect::<String>());
}

#[test]
fn passive_get() {
    for ranks in [2, 3] {
        prints("passive_get", ranks, "got 0\ngot 1\ngot 2\ngot 3\ngot 4\n");
    }
}

#[test]
fn linked_list() {
    prints("linked_list", 4, "the list has 40 nodes\n");
}

#[test]
fn halo() {
    for ranks in [2, 4] {
        prints("halo", ranks, &on_each_rank(ranks, "5 steps are right"));
    }
}

#[test]
fn shared_overlap() {
    prints("shared_overlap", 4, &on_each_rank(4, "[0, 1, 2, 3]"));
}
