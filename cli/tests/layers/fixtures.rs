//! Small crates on which each check fails, and some like them on which it must not.

use crate::modules::{Imports, Sources, imports};
use crate::{cycles, test_branches, upward};

fn sources(files: &[(&str, &str)]) -> Sources {
    files.iter().map(|&(file, text)| (file.to_owned(), text.to_owned())).collect()
}

/// `b.rs` imports `A` from `a.rs`, which also holds `code`.
fn pair(code: &str) -> Imports {
    imports(&sources(&[
        ("lib.rs", "mod a; mod b; pub use b::B as Public;"),
        ("a.rs", &format!("pub struct A; {code}")),
        ("b.rs", "use crate::a::A; pub struct B;"),
    ]))
}

#[test]
fn a_cycle_is_found_however_the_item_is_named() {
    for code in [
        "use crate::b::B;",
        "use super::{b::{B as Other}};",
        "use crate::Public;",
        "use crate::b::{self}; fn f(_: b::B) {}",
        "use crate::b::*; fn f(_: Vec<B>) {}",
        "pub use crate::b::B; fn f(_: B) {}",
        "fn f() { crate::b::B::new(); }",
        "fn f() { use crate::b::B; }",
        "fn f() { assert!(super::b::B::is_ready()); }",
        "mod inner { use super::super::b::B; }",
    ] {
        assert_eq!(cycles(&pair(code)), ["a.rs -> b.rs (B) -> a.rs (A)"], "{code}");
    }
}

#[test]
fn tests_and_re_exports_make_no_cycle() {
    for code in ["pub use crate::b::B;", "#[cfg(test)] mod tests { use crate::b::B; }"] {
        assert_eq!(cycles(&pair(code)), [""; 0], "{code}");
    }
}

#[test]
fn a_longer_cycle_is_found_also_through_a_mod_rs() {
    let files = sources(&[
        ("lib.rs", "mod a; mod c;"),
        ("a/mod.rs", "mod b; use b::B; pub struct A;"),
        ("a/b.rs", "use crate::c::C; pub struct B;"),
        ("c.rs", "use crate::a::A; pub struct C;"),
    ]);
    assert_eq!(cycles(&imports(&files)), ["a/b.rs -> c.rs (C) -> a/mod.rs (A) -> a/b.rs (B)"]);
}

#[test]
fn only_an_import_from_above_breaks_the_layers() {
    let files = sources(&[
        ("lib.rs", "mod clock; mod job; mod plan; pub use plan::Plan;"),
        ("plan.rs", "use crate::job::Job; pub struct Plan;"),
        ("job/mod.rs", "use crate::{Plan, clock::Clock}; pub struct Job;"),
        ("clock.rs", "use crate::job::Job; pub struct Clock;"),
    ]);
    let expected = ["clock.rs -> job/mod.rs (Job)", "job/mod.rs -> plan.rs (Plan)"];
    assert_eq!(upward(&imports(&files)), expected);
}

#[test]
fn only_a_module_of_tests_may_depend_on_testing() {
    for (code, branches) in [
        ("#[cfg(test)] mod tests { #[cfg(test)] fn f() {} }", 0),
        ("#[cfg(target_feature = \"avx2\")] fn f() {}", 0),
        ("#[cfg(test)] fn f() {}", 1),
        ("#[cfg(test)] mod simulator;", 1),
        ("#[cfg(not(test))] mod tests;", 1),
        ("#[cfg_attr(test, derive(Debug))] struct S;", 1),
        ("enum E { #[cfg(any(test, feature = \"sim\"))] Sim }", 1),
        ("fn f() { #[cfg(feature = \"sim\")] g(); }", 1),
        ("fn f() { if cfg!(test) {} }", 1),
        ("fn f() { assert!(cfg!(test)); }", 1),
    ] {
        assert_eq!(test_branches(&sources(&[("lib.rs", code)])).len(), branches, "{code}");
    }
}
