//! Ordinary heap memory, aligned to a page as OSU's is.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};

use crate::pattern::Pattern;

pub const PAGE_BYTES: usize = 4096;

pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let mut storage = Vec::<u8>::new();
        storage
            .try_reserve_exact(bytes + PAGE_BYTES)
            .with_context(|| format!("no memory for a buffer of {bytes} bytes; lower -m"))?;
        let start = storage.as_ptr().align_offset(PAGE_BYTES);
        storage.resize(start + bytes, 0);
        Ok(Self { storage, start })
    }

    pub fn filled(bytes: usize, pattern: Pattern) -> Result<Self> {
        let mut buffer = Self::zeroed(bytes)?;
        pattern.fill(&mut buffer);
        Ok(buffer)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_start_on_a_page() {
        for bytes in [0, 1, PAGE_BYTES, 1 << 20] {
            let buffer = Buffer::filled(bytes, Pattern::new(bytes, 0)).unwrap();
            assert_eq!((buffer.as_ptr().addr() % PAGE_BYTES, buffer.len()), (0, bytes));
        }
    }
}
