//! The arguments of a datatype's constructor, as the host gives them back.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use crate::fault::{Result, fault};
use crate::host::{Combiner, Handle, HandlePlace, host, meaning};

/// The constructor, and how many arguments of each kind it took.
pub(super) struct Envelope {
    pub(super) combiner: Combiner,
    integers: i64,
    addresses: i64,
    large_counts: i64,
    datatypes: i64,
}

#[derive(Default)]
pub(super) struct Contents {
    integers: SmallVec<[c_int; 16]>,
    /// The addresses or, from a large-count constructor, the counts and addresses together.
    wide: SmallVec<[i64; 8]>,
    is_large: bool,
    pub(super) datatypes: SmallVec<[Handle; 2]>,
}

/// Takes the arguments in the constructor's order.
pub(super) struct Arguments<'a> {
    integers: &'a [c_int],
    wide: &'a [i64],
    is_large: bool,
}

pub(super) type Numbers = SmallVec<[i64; 8]>;

/// # Safety
/// The handle must be a datatype's, here and below.
pub(super) unsafe fn is_named(handle: Handle) -> Result<bool> {
    // SAFETY: the same contract.
    Ok(unsafe { Envelope::of(handle) }?.combiner == Combiner::Named)
}

impl Envelope {
    pub(super) unsafe fn of(handle: Handle) -> Result<Self> {
        let host = host();
        let (mut counts, mut combiner) = ([0_i64; 4], 0);
        let [integers, addresses, large_counts, datatypes] =
            counts.each_mut().map(std::ptr::from_mut);
        // SAFETY: the same contract. An `int` fills the lower half of its count.
        unsafe {
            match host.Type_get_envelope_c {
                Some(get) => {
                    get(handle, integers, addresses, large_counts, datatypes, &mut combiner)
                }
                None => (host.Type_get_envelope)(
                    handle,
                    integers.cast(),
                    addresses.cast(),
                    datatypes.cast(),
                    &mut combiner,
                ),
            }
        }
        .check("read a datatype")?;
        let combiner = meaning(&host.abi.combiners, combiner).ok_or_else(|| {
            fault!(Type, "a datatype has the unknown combiner {combiner}; use another constructor")
        })?;
        let [integers, addresses, large_counts, datatypes] = counts;
        Ok(Self { combiner, integers, addresses, large_counts, datatypes })
    }

    /// The derived ones among its datatypes are new references, for the caller to free.
    pub(super) unsafe fn open(&self, handle: Handle) -> Result<Contents> {
        let Self { integers, addresses, large_counts, datatypes, .. } = *self;
        let mut contents = Contents {
            integers: smallvec![0; integers as usize],
            // A constructor has only one of the two.
            wide: smallvec![0; addresses.max(large_counts) as usize],
            is_large: large_counts > 0,
            datatypes: SmallVec::new(),
        };
        let mut room: SmallVec<[Handle; 2]> = smallvec![Handle::default(); datatypes as usize];
        let (narrow, wide) = (contents.integers.as_mut_ptr(), contents.wide.as_mut_ptr());
        let handles = HandlePlace(room.as_mut_ptr().cast());
        // SAFETY: the same contract, and the arrays are as long as the envelope says.
        unsafe {
            match host().Type_get_contents_c {
                Some(get) => get(
                    handle,
                    integers,
                    addresses,
                    large_counts,
                    datatypes,
                    narrow,
                    wide,
                    wide,
                    handles,
                ),
                None => {
                    let [integers, addresses, datatypes] =
                        [integers, addresses, datatypes].map(|n| n as c_int);
                    (host().Type_get_contents)(
                        handle, integers, addresses, datatypes, narrow, wide, handles,
                    )
                }
            }
            .check("read a datatype")?;
            contents.datatypes.extend((0..room.len()).map(|at| handles.element(at).read()));
        }
        Ok(contents)
    }
}

impl Contents {
    pub(super) fn arguments(&self) -> Arguments<'_> {
        Arguments { integers: &self.integers, wide: &self.wide, is_large: self.is_large }
    }
}

impl Arguments<'_> {
    /// Arguments that are an `int` in every form of the constructor.
    pub(super) fn integers(&mut self, count: i64) -> Numbers {
        take(&mut self.integers, count).iter().map(|&integer| integer.into()).collect()
    }

    pub(super) fn addresses(&mut self, count: i64) -> Numbers {
        take(&mut self.wide, count).into()
    }

    /// Arguments that are wider in the large-count form.
    pub(super) fn counts(&mut self, count: i64) -> Numbers {
        if self.is_large { self.addresses(count) } else { self.integers(count) }
    }

    pub(super) fn integer(&mut self) -> i64 {
        self.integers(1)[0]
    }

    pub(super) fn address(&mut self) -> i64 {
        self.addresses(1)[0]
    }

    pub(super) fn count(&mut self) -> i64 {
        self.counts(1)[0]
    }
}

fn take<'a, T>(rest: &mut &'a [T], count: i64) -> &'a [T] {
    rest.split_off(..count as usize).expect("the host gives every argument")
}
