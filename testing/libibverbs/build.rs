//! Gives the library the real one's name, so that once it is loaded it answers to that name.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libibverbs.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
