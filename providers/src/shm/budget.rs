//! Refuses memory that could not all be touched. The kernel would hand it out, and kill later.
//!
//! Pages are charged when they are first touched, so the kernel's figures lack what ranks have been
//! given and have not touched yet. Each rank therefore keeps its *allowance* in the first word of
//! its file: what it has reserved, and a little more, within which it asks nobody. It publishes a
//! new allowance before it reads the others', so of two ranks that ask at once one sees the other.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::fork::is_forked_child;
use super::limits::{Limit, group_of, limits};
use super::lock;
use super::mapping::{Descriptor, Mapping, grow, page_bytes, resident_bytes};
use crate::{Error, Fault, Result};

/// What a rank may reserve before it first looks at its limits.
const FIRST_ALLOWANCE_BYTES: usize = 4 << 20;
/// The most that it reserves between two looks.
const CREDIT_BYTES_MAX: usize = 16 << 20;
/// Of the memory that is left, all ranks together hold this fraction as credit at most. The same
/// bounds their private memory, whose pages others cannot count.
const SHARE: usize = 16;

#[derive(Debug)]
pub(super) struct Budget {
    file: Arc<File>,
    first_page: Mapping,
    account: Mutex<Account>,
}

#[derive(Debug, Default)]
struct Account {
    reserved_bytes: usize,
    allowance_bytes: usize,
    credit_bytes: usize,
    /// The most private memory that this rank may have, as of the last look.
    private_bytes_max: usize,
    private_bytes: usize,
    /// The lengths of its private mappings, by address.
    private: BTreeMap<usize, usize>,
    /// The files of the job's other ranks on this machine, be they of this node or not.
    others: Vec<Descriptor>,
}

/// What one rank has been given.
struct Tenant {
    /// Unknown for this rank itself, which is under all its limits.
    group: Option<PathBuf>,
    allowance_bytes: usize,
    /// The memory in its file, which may be any neighbour's part of a window.
    file_bytes: usize,
}

/// Memory that counts as taken, touched or not, until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    private_at: Option<usize>,
}

fn file_bytes(file: &File) -> usize {
    file.metadata().map_or(0, |file| 512 * file.blocks() as usize)
}

impl Tenant {
    /// `None` if the rank has ended, or is closed to this one.
    fn of(descriptor: &Descriptor) -> Option<Self> {
        let (file, mut word) = (descriptor.try_open().ok()?, [0; 8]);
        file.read_exact_at(&mut word, 0).ok()?;
        let (group, allowance_bytes) = (group_of(descriptor.pid), usize::from_ne_bytes(word));
        Some(Self { group, allowance_bytes, file_bytes: file_bytes(&file) })
    }
}

/// What is left under a limit once its tenants have touched all that they have been given.
fn room_under(limit: &Limit, tenants: &[Tenant], touched_private_bytes: usize) -> usize {
    let is_under = |tenant: &&Tenant| {
        limit.group.as_ref().zip(tenant.group.as_ref()).is_none_or(|(it, own)| own.starts_with(it))
    };
    let given: usize = tenants.iter().filter(is_under).map(|it| it.allowance_bytes).sum();
    let mut touched = tenants.iter().map(|tenant| tenant.file_bytes).sum();
    if !tenants.iter().all(|tenant| is_under(&tenant)) {
        touched = limit.shared_bytes.min(touched);
    }
    let room =
        limit.room_bytes.saturating_sub(given.saturating_sub(touched + touched_private_bytes));
    // Page tables are charged too.
    room - room / 256
}

impl Budget {
    /// Takes the first page of an empty file.
    pub(super) fn new(file: Arc<File>) -> Result<Arc<Self>> {
        grow(&file, page_bytes() as u64)?;
        let first_page = Mapping::new(&file, 0, page_bytes(), 1)?;
        let account = Account {
            allowance_bytes: FIRST_ALLOWANCE_BYTES,
            credit_bytes: FIRST_ALLOWANCE_BYTES,
            private_bytes_max: FIRST_ALLOWANCE_BYTES,
            ..Account::default()
        };
        Ok(Arc::new(Self { file, first_page, account: Mutex::new(account) }))
    }

    pub(super) fn share_with(&self, others: Vec<Descriptor>) {
        lock(&self.account).others = others;
    }

    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        let mut account = lock(&self.account);
        if account.reserved_bytes.saturating_add(bytes) > account.allowance_bytes {
            let extended = self.extend_allowance(&mut account, bytes);
            self.publish(account.allowance_bytes);
            extended?;
        }
        account.reserved_bytes += bytes;
        Ok(Reservation { budget: self.clone(), bytes, private_at: None })
    }

    #[cold]
    fn extend_allowance(&self, account: &mut Account, bytes: usize) -> Result<()> {
        // First without telling, so that a hopeless request costs no other rank its own.
        let mut room = self.check(account, bytes)?;
        if !account.others.is_empty() {
            self.publish(account.reserved_bytes + bytes);
            room = self.check(account, bytes)?;
        }
        let parts = SHARE * (1 + account.others.len());
        account.credit_bytes = CREDIT_BYTES_MAX.min((room - bytes) / parts);
        account.allowance_bytes = account.reserved_bytes + bytes + account.credit_bytes;
        account.private_bytes_max = room / parts;
        Ok(())
    }

    /// The room under the tightest limit, if that holds `bytes`.
    fn check(&self, account: &Account, bytes: usize) -> Result<usize> {
        // Before the limits, so that a page which is touched in between is not missed by both.
        let (allowance_bytes, file_bytes) = (account.reserved_bytes, file_bytes(&self.file));
        let mut tenants = vec![Tenant { group: None, allowance_bytes, file_bytes }];
        tenants.extend(account.others.iter().filter_map(Tenant::of));
        let limits = match limits() {
            Ok(limits) => limits,
            // A lack of descriptors is no reason to refuse a little memory.
            Err(_) if bytes < CREDIT_BYTES_MAX => return Ok(bytes),
            Err(cause) => return Err(Error::system("read how much memory is left", cause)),
        };
        let tightest = |touched_private_bytes| {
            let rooms =
                limits.iter().map(|it| (room_under(it, &tenants, touched_private_bytes), it));
            rooms.min_by_key(|&(room, _)| room).expect("the machine is a limit")
        };
        let (mut room, mut limit) = tightest(0);
        // Counting these pages takes long, so only where it matters.
        if room < bytes {
            let touched = account.private.iter().map(|(&at, &bytes)| resident_bytes(at, bytes));
            (room, limit) = tightest(touched.sum());
        }
        if bytes <= room {
            return Ok(room);
        }
        let (place, cure) = match &limit.group {
            Some(group) => (format!("in control group {}", group.display()), "raise its limit, "),
            None => ("on a node".into(), ""),
        };
        let message = format!(
            "cannot allocate {bytes} bytes {place} with {room} available; {cure}free some windows \
             or ask for less memory"
        );
        Err(Error::new(Fault::Exhausted, message))
    }

    fn publish(&self, allowance_bytes: usize) {
        // SAFETY: the word is mapped, and no other process writes to it.
        let word = unsafe { AtomicUsize::from_ptr(self.first_page.start().cast()) };
        // Ordered before our reading of the others' words, as theirs is before their reading ours.
        word.store(allowance_bytes, Ordering::SeqCst);
    }
}

impl Reservation {
    /// Whether it may lie in no file. Other ranks then count it as untouched for ever.
    pub(super) fn may_be_private(&self) -> bool {
        let account = lock(&self.budget.account);
        account.others.is_empty() || account.private_bytes + self.bytes <= account.private_bytes_max
    }

    /// It must be dropped before that mapping.
    pub(super) fn set_private_at(&mut self, address: usize) {
        let mut account = lock(&self.budget.account);
        account.private.insert(address, self.bytes);
        account.private_bytes += self.bytes;
        self.private_at = Some(address);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if is_forked_child() {
            return;
        }
        let mut account = lock(&self.budget.account);
        account.reserved_bytes -= self.bytes;
        if let Some(address) = self.private_at {
            account.private.remove(&address);
            account.private_bytes -= self.bytes;
        }
        if account.allowance_bytes - account.reserved_bytes > 2 * account.credit_bytes {
            account.allowance_bytes = account.reserved_bytes + account.credit_bytes;
            self.budget.publish(account.allowance_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_counts_the_untouched_memory_of_the_ranks_under_it() {
        let tenant = |group: Option<&str>, allowance_bytes, file_bytes| Tenant {
            group: group.map(Into::into),
            allowance_bytes,
            file_bytes,
        };
        let tenants = [tenant(None, 50, 0), tenant(Some("/job/1"), 70, 40)];
        let room = |group: &str, shared_bytes, touched_private_bytes| {
            let limit = Limit { group: Some(group.into()), room_bytes: 200, shared_bytes };
            room_under(&limit, &tenants, touched_private_bytes)
        };
        assert_eq!([room("/job", 40, 0), room("/job", 40, 5)], [120, 125]);
        // Our part of a window lies in the other rank's file.
        assert_eq!(room("/job/0", 10, 0), 160);
    }
}
