//! Variables that look like settings and are none.
//!
//! They earn a warning and no error, since a user's scripts may have such names of their own.

use strsim::osa_distance;

const PREFIX: &str = "FARSIDE_";
/// So many slips of the finger still leave a name recognisable.
const SLIPS_MAX: usize = 2;

/// The warning for a variable, if it was likely meant for one of the `known`.
pub(super) fn warning(name: &str, value: &str, known: &[&str]) -> Option<String> {
    if known.contains(&name) || value.trim().is_empty() {
        return None;
    }
    let upper = name.to_ascii_uppercase();
    let slips = |known: &str| osa_distance(&upper, known);
    let stem = upper.strip_prefix(PREFIX);
    let overlaps = |known: &str| {
        let known = &known[PREFIX.len()..];
        stem.is_some_and(|stem| known.contains(stem) || stem.contains(known))
    };
    let distance = |known: &str| (slips(known) > SLIPS_MAX && !overlaps(known), slips(known));
    let nearest = known.iter().min_by_key(|known| distance(known))?;
    // As a module file or a build script sets them: FARSIDE_HOME, FARSIDE_ROOT, FARSIDE_VERSION.
    let is_users_own = value.contains('/') || stem == Some("VERSION");
    let is_meant = match stem {
        Some(_) => !is_users_own || slips(nearest) <= 1,
        None => slips(nearest) <= SLIPS_MAX,
    };
    is_meant.then(|| format!("{name} is not a setting, and is ignored; the nearest is {nearest}"))
}
