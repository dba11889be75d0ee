//! Counts the instructions of a rank 0's functions whose names begin with `counted_`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Run, command};

/// How often each of those functions is called.
pub const TURNS: u64 = 2000;

pub struct Profile(PathBuf);

impl Profile {
    pub fn new(name: &str) -> Self {
        Self([env!("CARGO_TARGET_TMPDIR"), &format!("{name}.callgrind")].iter().collect())
    }

    /// What goes in front of a rank's program.
    pub fn wrapper(&self) -> [&str; 4] {
        let script = r#"[ $PMI_RANK != 0 ] || set -- valgrind -q --tool=callgrind \
            --toggle-collect='counted_*' --callgrind-out-file="$0" "$@"; exec "$@""#;
        ["sh", "-c", script, self.0.to_str().unwrap()]
    }

    /// The instructions in each turn, by the function that they ran under.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let mut annotate = command("callgrind_annotate");
        annotate.args(["--inclusive=yes", "--threshold=100", "--auto=no"]).arg(&self.0);
        let listing = annotate.run().succeeds().stdout;
        let count = |line: &str| {
            let (_, name) = line.split_once(":counted_").or_else(|| line.split_once(":model_"))?;
            let total: u64 = line.split_whitespace().next()?.replace(',', "").parse().ok()?;
            Some((name.split(' ').next()?.to_owned(), total / TURNS))
        };
        // The greatest comes first, and includes what was inlined from other files.
        let counts = BTreeMap::from_iter(listing.lines().rev().filter_map(count));
        println!("{counts:?}");
        counts
    }

    /// Asserts that one call of each function takes some instructions, and at most so many.
    #[track_caller]
    pub fn is_within(&self, limits: &[(&str, u64)]) {
        let counts = self.counts();
        for (name, limit) in limits {
            assert!((5..=*limit).contains(&counts[*name]), "{name} is over {limit}: {counts:?}");
        }
    }
}
