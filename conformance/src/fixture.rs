//! A window of any variant behind one interface.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;

use bytemuck::Pod;
use farside::raw::{Buffer, Context, Element, Place, Shape, Window};
use farside::{Address, Group, Hints, MemoryModel, Op, Result, Signal};

use crate::support::Check;
use crate::variants::Memory;

/// The stack or static memory of a window. A case has one such window at a time.
pub(crate) type Spare = [u128; (2 << 20) / size_of::<u128>()];

static mut STATIC: MaybeUninit<Spare> = MaybeUninit::uninit();

/// A window, or a context of one, with shorthands, which address every flavour alike: in units from the start of the
/// target's memory.
///
/// The cases keep every buffer of over 64 bytes, and every result, alive and untouched until its
/// operation completes, which is what the unsafe calls ask.
pub(crate) struct Fixture<W = Box<Window>> {
    window: W,
    start: *mut u8,
    bytes: usize,
    /// For a dynamic window, each rank's start and unit.
    attached: Option<Vec<[usize; 2]>>,
    /// Leaked unless the window is freed, since peers may still reach it.
    heap: ManuallyDrop<Vec<u128>>,
}

// SAFETY: `start` is the window's memory, which the cases share among threads as they do among
// ranks.
unsafe impl Sync for Fixture {}

impl<W: Deref<Target = Window>> Deref for Fixture<W> {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl From<Window> for Fixture {
    fn from(window: Window) -> Self {
        let bytes = window.bytes(window.group().rank()).expect("our own rank exists");
        let (start, window) = (window.base(), Box::new(window));
        Self { start, bytes, window, attached: None, heap: ManuallyDrop::default() }
    }
}

impl Fixture {
    /// A zeroed window of the check's variant.
    pub(crate) fn new(
        check: &Check,
        group: &Group,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
    ) -> Result<Self> {
        Self::skewed(check, group, bytes, unit_bytes, hints, check.variant.skew_bytes)
    }

    /// The same with no skew, as signals need.
    pub(crate) fn aligned<T>(check: &Check, count: usize) -> Result<Self> {
        Self::skewed(
            check,
            check,
            count * size_of::<T>(),
            size_of::<T>(),
            &check.variant.hints(),
            0,
        )
    }

    fn skewed(
        check: &Check,
        group: &Group,
        bytes: usize,
        unit_bytes: usize,
        hints: &Hints,
        skew_bytes: usize,
    ) -> Result<Self> {
        let memory = check.variant.memory;
        let mut heap = ManuallyDrop::new(Vec::new());
        let (aligned, room_bytes): (*mut u8, _) = match memory {
            Memory::Allocated => {
                return Window::allocate(group, bytes, unit_bytes, hints).map(Self::from);
            }
            Memory::Shared => {
                return Window::allocate_shared(group, bytes, unit_bytes, hints).map(Self::from);
            }
            Memory::Heap | Memory::Attached => {
                heap.resize(bytes / size_of::<u128>() + 2, 0);
                (heap.as_mut_ptr().cast(), size_of_val(&heap[..]))
            }
            Memory::Stack => (check.stack().cast(), size_of::<Spare>()),
            Memory::Static => ((&raw mut STATIC).cast(), size_of::<Spare>()),
        };
        assert!(skew_bytes + bytes <= room_bytes, "the case's window outgrows the spare memory");
        let start = aligned.wrapping_add(skew_bytes);
        // SAFETY: the bytes fit, and nothing else uses them until the window is freed.
        let (window, attached) = unsafe {
            start.write_bytes(0, bytes);
            if memory == Memory::Attached {
                let window = Window::dynamic(group, hints)?;
                let ours = [window.attach(start, bytes)?.displacement(), unit_bytes];
                (window, Some(group.all_gather(&ours)?))
            } else {
                (Window::create(group, start, bytes, unit_bytes, hints)?, None)
            }
        };
        Ok(Self { window: Box::new(window), start, bytes, attached, heap })
    }

    /// A dynamic window with nothing attached, addressed by [`Address::displacement`].
    pub(crate) fn bare_dynamic(check: &Check) -> Result<Self> {
        Window::dynamic(check, &check.variant.hints()).map(Self::from)
    }

    pub(crate) fn free(self) -> Result<()> {
        self.window.free()?;
        drop(ManuallyDrop::into_inner(self.heap));
        Ok(())
    }

    /// Attaches memory for good: only a leak outlives a case that ends in an error.
    pub(crate) fn attach_new(&self, words: &[u64]) -> Result<(*mut u64, Address)> {
        let start = words.to_vec().leak().as_mut_ptr();
        // SAFETY: the memory is never freed.
        Ok((start, unsafe { self.attach(start.cast(), size_of_val(words)) }?))
    }

    /// Collective.
    pub(crate) fn set_counters(&mut self, counters: usize) -> Result<()> {
        self.window.set_counters(counters)
    }

    /// Collective.
    pub(crate) fn with_counters(mut self, counters: usize) -> Result<Self> {
        self.set_counters(counters).map(|()| self)
    }

    pub(crate) fn context(&self) -> Result<Fixture<Context<'_>>> {
        self.window.context().map(|context| self.view(context))
    }

    /// Runs `each` on the window, and then on a context of it.
    pub(crate) fn and_a_context(
        &self,
        mut each: impl FnMut(&Fixture<&Window>) -> Result<()>,
    ) -> Result<()> {
        each(&self.view(&self.window))?;
        each(&self.view(&*self.window.context()?))
    }

    fn view<W>(&self, window: W) -> Fixture<W> {
        let (attached, heap) = (self.attached.clone(), ManuallyDrop::default());
        Fixture { window, start: self.start, bytes: self.bytes, attached, heap }
    }
}

impl<W> Fixture<W> {
    pub(crate) fn displacement(&self, target: usize, at: usize) -> usize {
        match self.attached.as_ref().and_then(|attached| attached.get(target)) {
            Some([start, unit_bytes]) => start.saturating_add(at.saturating_mul(*unit_bytes)),
            None => at,
        }
    }

    pub(crate) fn place<'a>(&self, target: usize, at: usize, shape: Shape<'a>) -> Place<'a> {
        Place::new(target, self.displacement(target, at), shape)
    }
}

/// This rank's memory.
impl Fixture {
    /// Plain loads, and no call.
    pub(crate) fn peek<T: Pod>(&self) -> Vec<T> {
        if self.bytes == 0 {
            return Vec::new();
        }
        // SAFETY: this is the window's memory, which nobody writes while a case reads it.
        bytemuck::pod_collect_to_vec(unsafe { std::slice::from_raw_parts(self.start, self.bytes) })
    }

    /// Plain stores at the start, and no call.
    pub(crate) fn poke<T: Pod>(&self, values: &[T]) {
        assert!(size_of_val(values) <= self.bytes);
        // SAFETY: the values fit, and nobody else uses their place while a case stores.
        unsafe { self.start.copy_from(values.as_ptr().cast(), size_of_val(values)) };
    }

    /// What a get would find.
    pub(crate) fn own<T: Pod>(&self) -> Vec<T> {
        self.reconcile();
        self.peek()
    }

    /// Stores values for a get to find.
    pub(crate) fn store<T: Pod>(&self, values: &[T]) {
        self.reconcile();
        self.poke(values);
        self.reconcile();
    }

    /// The unified model must do without.
    pub(crate) fn reconcile(&self) {
        if self.model() == MemoryModel::Separate {
            self.sync().expect("sync is allowed at any time");
        }
    }
}

/// Operations on contiguous elements.
impl<W: Deref<Target = Window>> Fixture<W> {
    pub(crate) fn send<T: Pod>(&self, values: &[T], target: usize, at: usize) -> Result<()> {
        let at = self.displacement(target, at);
        // SAFETY: see the type.
        unsafe { self.put(values.as_ptr().cast(), size_of_val(values), target, at) }
    }

    pub(crate) fn send_notifying<T: Pod>(
        &self,
        values: &[T],
        target: usize,
        at: usize,
        counter: usize,
    ) -> Result<()> {
        let at = self.displacement(target, at);
        // SAFETY: see the type.
        unsafe { self.put_notify(values.as_ptr().cast(), size_of_val(values), target, at, counter) }
    }

    /// A notification with no data.
    pub(crate) fn notify(&self, target: usize, counter: usize) -> Result<()> {
        self.send_notifying::<u8>(&[], target, 0, counter)
    }

    pub(crate) fn send_signalling<T: Pod>(
        &self,
        values: &[T],
        target: usize,
        at: usize,
        word: usize,
        signal: Signal,
    ) -> Result<()> {
        let [at, word] = [at, word].map(|at| self.displacement(target, at));
        let (origin, bytes) = (values.as_ptr().cast(), size_of_val(values));
        // SAFETY: see the type.
        unsafe { self.put_signal(origin, bytes, target, at, word, signal) }
    }

    /// A signal with no data.
    pub(crate) fn signal(&self, target: usize, word: usize, signal: Signal) -> Result<()> {
        self.send_signalling::<u8>(&[], target, word, word, signal)
    }

    /// Waits until a word of this rank's holds `at_least`, and gives its value.
    pub(crate) fn await_word(&self, word: usize, at_least: u64) -> Result<u64> {
        self.wait_until(self.displacement(self.group().rank(), word), |value| value >= at_least)
    }

    pub(crate) fn word(&self, word: usize) -> Result<u64> {
        self.fetch_signal(self.displacement(self.group().rank(), word))
    }

    pub(crate) fn fetch<T: Pod>(&self, into: &mut [T], target: usize, at: usize) -> Result<()> {
        let at = self.displacement(target, at);
        // SAFETY: see the type.
        unsafe { self.get(into.as_mut_ptr().cast(), size_of_val(into), target, at) }
    }

    /// Gets one value and waits for it.
    pub(crate) fn read<T: Pod>(&self, target: usize, at: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.fetch(&mut value, target, at)?;
        self.flush_local(target)?;
        Ok(value[0])
    }

    pub(crate) fn add(&self, by: u64, earlier: &mut u64, target: usize, at: usize) -> Result<()> {
        // SAFETY: see the type.
        unsafe { self.fetch_add_u64(by, earlier, target, self.displacement(target, at)) }
    }

    /// Waits for the earlier value.
    pub(crate) fn swap_if(&self, expected: u64, new: u64, target: usize, at: usize) -> Result<u64> {
        let (mut earlier, at) = (!expected, self.displacement(target, at));
        // SAFETY: the flush ends the loan of `earlier`.
        unsafe { self.compare_and_swap_u64(expected, new, &raw mut earlier, target, at) }?;
        self.flush_local(target)?;
        Ok(earlier)
    }

    /// The elements that start at a place, for atomic operations.
    pub(crate) fn cells(&self, element: Element, target: usize, at: usize) -> Cells<'_> {
        Cells { window: self, element, target, displacement: self.displacement(target, at) }
    }
}

pub(crate) struct Cells<'a> {
    window: &'a Window,
    element: Element,
    target: usize,
    displacement: usize,
}

impl Cells<'_> {
    pub(crate) fn accumulate<T: Pod>(&self, op: Op, operands: &[T]) -> Result<()> {
        let (shape, place) = self.covering(operands);
        // SAFETY: see `Fixture`.
        unsafe { self.window.accumulate(source(operands, shape), place, self.element, op) }
    }

    pub(crate) fn get_accumulate<T: Pod>(&self, op: Op, with: &[T], into: &mut [T]) -> Result<()> {
        let (shape, place) = self.covering(into);
        let origin = source(with, Shape::contiguous(size_of_val(with)));
        // SAFETY: see `Fixture`.
        unsafe { self.window.get_accumulate(origin, sink(into, shape), place, self.element, op) }
    }

    pub(crate) fn fetch_and_op<T: Pod>(&self, op: Op, with: &[T], into: &mut [T]) -> Result<()> {
        let Self { window, element, target, displacement } = *self;
        assert!(size_of_val(with).min(size_of_val(into)) >= element.bytes());
        let (operand, result) = (with.as_ptr().cast(), into.as_mut_ptr().cast());
        // SAFETY: both hold an element; and see `Fixture`.
        unsafe { window.fetch_and_op(operand, result, element, op, target, displacement) }
    }

    pub(crate) fn swap_if<T: Pod>(&self, expected: &[T], new: &[T], into: &mut [T]) -> Result<()> {
        let Self { window, element, target, displacement } = *self;
        assert!([expected, new, into].iter().all(|part| size_of_val(*part) >= element.bytes()));
        let (expected, new) = (expected.as_ptr().cast(), new.as_ptr().cast());
        let result = into.as_mut_ptr().cast();
        // SAFETY: all three hold an element; and see `Fixture`.
        unsafe { window.compare_and_swap(expected, new, result, element, target, displacement) }
    }

    fn covering<T>(&self, values: &[T]) -> (Shape<'static>, Place<'static>) {
        let shape = Shape::contiguous(size_of_val(values));
        (shape, Place::new(self.target, self.displacement, shape))
    }
}

pub(crate) fn source<'a, T: Pod>(values: &[T], shape: Shape<'a>) -> Buffer<'a> {
    Buffer::new(values.as_ptr().cast_mut().cast(), shape)
}

pub(crate) fn sink<'a, T: Pod>(values: &mut [T], shape: Shape<'a>) -> Buffer<'a> {
    Buffer::new(values.as_mut_ptr().cast(), shape)
}
