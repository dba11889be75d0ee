//! The cases that every Farside provider must pass, on any number of ranks. `farside check` runs
//! them.

mod atomics;
mod collectives;
mod completion;
mod memory;
mod misuse;
mod support;
mod transfers;

use std::io::Write;
use std::time::Instant;

use farside::{Result, World};

use crate::support::Check;

/// One behaviour, checked by all ranks together.
struct Case {
    name: &'static str,
    ranks_min: usize,
    run: fn(&Check) -> Result<()>,
}

/// Lists a module's cases, each with the fewest ranks that it needs.
macro_rules! cases {
    ($($function:ident: $ranks_min:literal),+ $(,)?) => {
        pub(crate) const CASES: &[$crate::Case] = &[$($crate::Case {
            name: stringify!($function),
            ranks_min: $ranks_min,
            run: $function,
        }),+];
    };
}
use cases;

const TOPICS: &[(&str, &[Case])] = &[
    ("collectives", collectives::CASES),
    ("memory", memory::CASES),
    ("transfers", transfers::CASES),
    ("atomics", atomics::CASES),
    ("completion", completion::CASES),
    ("misuse", misuse::CASES),
];

/// Runs the cases whose names contain one of `filters`, or all if there are none. Rank 0 prints a
/// line for each. Collective.
///
/// True means that some case ran and none gave a wrong result. An unexpected error ends the run.
pub fn run(world: &World, filters: &[String]) -> Result<bool> {
    let say = |line: String| {
        if world.rank() == 0 {
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    };
    let is_chosen = |name: &str| {
        filters.is_empty() || filters.iter().any(|f| name.contains(&f.trim().to_lowercase()))
    };
    say(format!("# {} ranks on {}", world.size(), world.provider()));
    let (mut passed, mut failed) = (0, 0);
    for (topic, case) in TOPICS.iter().flat_map(|(t, cases)| cases.iter().map(move |c| (t, c))) {
        let name = format!("{topic}/{}", case.name);
        if !is_chosen(&name) {
            continue;
        }
        if world.size() < case.ranks_min {
            say(format!("n/a   {name}: needs {} ranks", case.ranks_min));
            continue;
        }
        let (check, started) = (Check::new(world), Instant::now());
        (case.run)(&check).inspect_err(|error| {
            let _ = writeln!(std::io::stdout(), "ERROR {name}: rank {}: {error}", world.rank());
        })?;
        let complaints = world.all_gather_bytes(check.into_complaint().as_bytes())?.concat();
        if complaints.is_empty() {
            passed += 1;
            say(format!("ok    {name} ({:.2} s)", started.elapsed().as_secs_f64()));
        } else {
            failed += 1;
            say(format!("WRONG {name}{}", String::from_utf8_lossy(&complaints)));
        }
    }
    if passed + failed == 0 {
        let topics: Vec<_> = TOPICS.iter().map(|(topic, _)| *topic).collect();
        say(format!("no case ran; name part of a case, or a topic: {}", topics.join(", ")));
    }
    say(format!("# cases: {passed} right, {failed} wrong"));
    Ok(passed > 0 && failed == 0)
}
