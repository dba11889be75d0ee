//! What users' programs and scripts can rely on, against its record in `ci/surface/`.
//!
//! A recorded line that has gone is a break. `RECORD_SURFACE=1` adds new lines, and removes none.
//! `.ci/run` runs this, with `PINNED_CARGO` naming a Rust whose rustdoc `public-api` can read.

mod support;

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use elf::ElfStream;
use elf::endian::AnyEndian;
use support::{FARSIDE, Run, build_library, command, farside};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn read(file: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

#[track_caller]
fn is_as_recorded(name: &str, lines: impl IntoIterator<Item = String>) {
    let file = format!("ci/surface/{name}.txt");
    let (offered, recorded) =
        (BTreeSet::from_iter(lines), read(&file).lines().map(String::from).collect());
    let list = |lines: Vec<&String>| lines.iter().flat_map(|line| [line, "\n"]).collect::<String>();
    let gone = list(BTreeSet::difference(&recorded, &offered).collect());
    assert!(gone.is_empty(), "this would break users, who were promised:\n{gone}");
    if env::var_os("RECORD_SURFACE").is_some() {
        return fs::write(Path::new(ROOT).join(file), list(offered.iter().collect())).unwrap();
    }
    let new = list(offered.difference(&recorded).collect());
    assert!(new.is_empty(), "to offer these for good, run this with RECORD_SURFACE=1:\n{new}");
}

/// The string literals of a source file that begin so.
fn literals(file: &str, start: &str) -> Vec<String> {
    let is_name = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let source = read(file);
    source
        .split('"')
        .filter(is_name)
        .filter(|text| text.starts_with(start))
        .map(Into::into)
        .collect()
}

#[test]
fn the_rust_api() {
    let cargo = env::var_os("PINNED_CARGO").expect("PINNED_CARGO is the path of Rust 1.94's cargo");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("surface");
    let mut rustdoc = command(&cargo);
    rustdoc.args("rustdoc --locked -p farside --lib -- -Zunstable-options -wjson".split(' '));
    rustdoc.env("RUSTC", Path::new(&cargo).with_file_name("rustc"));
    rustdoc.env("RUSTDOC", Path::new(&cargo).with_file_name("rustdoc"));
    rustdoc.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", &target).run().succeeds();
    let api = public_api::Builder::from_rustdoc_json(target.join("doc/farside.json"));
    let api = api.omit_blanket_impls(true).build().unwrap();
    // Of the traits that follow from private fields, these are not promised.
    let is_incidental = |line: &String| {
        ["Freeze for", "Unpin for", "UnwindSafe for"].iter().any(|name| line.contains(name))
    };
    let lines = Vec::from_iter(api.items().map(ToString::to_string).filter(|l| !is_incidental(l)));
    // `farside::transport` offers some of the providers' own types.
    let is_leak = |line: &&String| {
        (line.contains("farside_providers") && !line.contains("init_with_transport"))
            || line.contains("farside_sync")
    };
    assert_eq!(lines.iter().find(is_leak), None);
    is_as_recorded("rust", lines);
}

#[test]
fn the_commands_and_their_flags() {
    let help = |name: &str| farside(["help", name]).run().succeeds().stdout;
    let overview = farside(["help"]).run().succeeds().stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let mut lines = Vec::new();
    for name in listed.map_while(|line| line.split_whitespace().next()).filter(|n| *n != "help") {
        let mut argument = "";
        for line in help(name).lines().filter(|line| line.starts_with(' ')).map(str::trim) {
            if let Some((value, _)) = line.strip_prefix("- ").and_then(|l| l.split_once(':')) {
                lines.push(format!("{name} {argument} = {value}"));
            } else if line.starts_with("[default") {
                lines.push(format!("{name} {argument} {line}"));
            } else if line.starts_with(['-', '<', '[']) {
                argument = line.split("  ").next().unwrap().to_owned().leak();
                lines.push(format!("{name} {argument}"));
            }
        }
    }
    is_as_recorded("command", lines);
}

#[test]
fn the_settings_and_hints() {
    let names = [
        literals("core/src/job/settings/mod.rs", "FARSIDE_"),
        literals("core/src/job/settings/path.rs", "FARSIDE_"),
        literals("mpi/src/window/info.rs", "farside_"),
    ];
    let manual = read("docs/settings.md") + &read("docs/mpi.md");
    for name in names.iter().flatten() {
        assert!(manual.contains(&format!("| `{name}` |")), "the manual lacks {name}");
    }
    is_as_recorded("settings", names.concat());
}

fn symbols_of(file: &str) -> Vec<String> {
    build_library();
    let library = fs::File::open(Path::new(FARSIDE).with_file_name(file)).unwrap();
    let mut library = ElfStream::<AnyEndian, _>::open_stream(library).unwrap();
    let (symbols, names) = library.dynamic_symbol_table().unwrap().unwrap();
    let defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
    defined.map(|symbol| names.get(symbol.st_name as usize).unwrap().into()).collect()
}

#[test]
fn the_drop_ins_functions() {
    is_as_recorded("c", symbols_of("libfarside_mpi.so"));
}

/// A profiling name follows from its routine's.
#[test]
fn the_openshmem_routines() {
    let symbols = symbols_of("libfarside_shmem.so");
    is_as_recorded("shmem", symbols.into_iter().filter(|name| !name.starts_with("pshmem")));
}
