//! Sets `cfg(loom)` for the product's files that this crate includes, and for no other crate.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(loom)");
    println!("cargo::rustc-cfg=loom");
}
