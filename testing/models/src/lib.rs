//! Models of the product's own code: `farside-sync` as it is, and three files that are included here.
//! Under `cfg(loom)` each of those takes [`checked`] for `std`.

#![cfg(test)]

mod checked;
mod element_lock;
mod fastbox;
mod mailbox;
mod protocols;
mod words;

#[allow(dead_code)]
#[path = "../../../core/src/data/element_lock.rs"]
mod real_element_lock;
#[allow(dead_code)]
#[path = "../../../providers/src/shm/fastbox.rs"]
mod real_fastbox;
#[allow(dead_code)]
#[path = "../../../providers/src/shm/mailbox.rs"]
mod real_mailbox;

use element_lock::{Error, ErrorKind, Result};
