//! The emulated machine's devices and links.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use farside_providers::verbs;

pub const LINK_TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Held while the set of devices changes, or must not.
pub static DEVICES: Mutex<()> = Mutex::new(());

pub fn shell(script: &str) -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), "softroce", "only the emulated machine's network may be changed");
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Adds two devices for one test alone, at the ends of a link. Each is named as its interface is.
pub fn add_link(number: u8) -> [String; 2] {
    let _turn = DEVICES.lock();
    let [a, b] = ["a", "b"].map(|end| format!("side{number}{end}"));
    shell(&format!(
        "ip link add {a} type veth peer name {b}; n=1
        for end in {a} {b}; do
            echo 1 >/proc/sys/net/ipv4/conf/$end/accept_local
            ip addr add 198.18.{number}.$n/24 dev $end; ip link set $end up; n=2
        done
        for end in {a} {b}; do rdma link add $end type rxe netdev $end; done"
    ));
    for end in [&a, &b] {
        wait_until(|| {
            verbs::devices(&Default::default())
                .unwrap()
                .iter()
                .any(|d| d.name == *end && d.details.contains("198.18"))
        });
    }
    [a, b]
}

/// How many connected queue pairs the kernel knows on a device.
pub fn pairs_on(device: &str) -> usize {
    shell(&format!("rdma resource show qp link {device}/1")).matches("type RC state RTS").count()
}

/// The two ends of the link of `rxe-pair`, or else the one device twice.
pub fn usual_devices() -> [&'static str; 2] {
    if Path::new("/sys/class/infiniband/rxe2").exists() { ["rxe1", "rxe2"] } else { ["rxe0"; 2] }
}
