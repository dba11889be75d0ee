//! A player's operations, and their completion. It flushes wherever two of them would conflict.

use super::checkers::atomicity::Update;
use super::checkers::{news, order, visibility};
use super::memory::{CELLS, GUARDED, MIXED_ELEMENTS, ROWS, SLOTS, Versions, number};
use super::player::Player;
use super::script::{Access, Change, Way};
use super::script::{SMALL_BYTES, Scope};
use farside::raw::{Buffer, Element, Place, Shape, Window};
use farside::{LockKind, Op, Result, Signal};

/// No slot ever holds this version.
const SPOILT: u8 = 0xfe;

/// What an origin has issued to one target.
#[derive(Clone, Default)]
pub(super) struct Dealings {
    issued: Versions,
    /// What no later access can overtake.
    locally_complete: Versions,
    /// What later writes cannot overtake.
    ahead: Versions,
    is_being_read: [bool; SLOTS],
    /// As they will be once all has been applied in order.
    cells: [u64; CELLS.len()],
    signals: u64,
}

impl Dealings {
    pub(super) fn order(&mut self) {
        self.ahead = self.issued;
    }
}

/// A buffer that the library has until its operation is locally complete.
pub(super) struct Loan {
    target: usize,
    buffer: Vec<u8>,
    purpose: Purpose,
}

enum Purpose {
    Source,
    /// A get of this version.
    Slot(u8),
    Guarded,
    /// An atomic that must find this in a cell.
    Cell(u64),
    /// Atomics on the elements from this offset on.
    Row(usize, Vec<Update>),
}

impl Player<'_> {
    pub(super) fn access(&mut self, target: usize, access: Access) -> Result<()> {
        match access {
            Access::Flush => return self.flush(target),
            Access::FlushLocal => return self.flush_local(target),
            Access::Request => {
                let wait = |window: &Window| window.wait_request(window.request(target)?);
                return self.finish(Some(target), Scope::Local, wait);
            }
            Access::Order => {
                self.dealings[target].order();
                return self.window.order(target);
            }
            Access::Write(slot, way) => self.write(target, slot, way),
            Access::Get(slot) => self.get_slot(target, slot),
            Access::Guarded(kind) => self.use_guarded(target, kind),
            Access::Cell { cell, change, fetches } => {
                self.update_cell(target, cell, change, fetches)
            }
            Access::Row { row, first, count, change, fetches } => {
                self.update_row(target, row, first..first + count, change, fetches)
            }
        }?;
        self.touched(target);
        Ok(())
    }

    fn flush(&mut self, target: usize) -> Result<()> {
        self.finish(Some(target), Scope::Remote, |window| window.flush(target))
    }

    /// Makes one of the calls that put what has been issued ahead of later accesses.
    fn settle(&mut self, target: usize) -> Result<()> {
        let access = [Access::Flush, Access::FlushLocal, Access::Request][self.random.usize(..3)];
        self.access(target, access)
    }

    /// Whether all that has been issued is in its targets' memory.
    pub(super) fn has_arrived(&self) -> bool {
        let (memory, me) = (&self.stage.memory, self.me);
        self.dealings.iter().enumerate().all(|(target, Dealings { issued, cells, .. })| {
            let holds = |cell: usize| {
                memory.value(target, memory.cell(me, cell), CELLS[cell]) == cells[cell]
            };
            memory.shows(target, me, issued) && (0..CELLS.len()).all(holds)
        })
    }

    fn flush_local(&mut self, target: usize) -> Result<()> {
        self.finish(Some(target), Scope::Local, |window| window.flush_local(target))
    }

    /// Makes a call that completes the operations on one target or on all, and checks that it has.
    pub(super) fn finish(
        &mut self,
        only: Option<usize>,
        scope: Scope,
        call: impl FnOnce(&Window) -> Result<()>,
    ) -> Result<()> {
        self.admit_dependence();
        call(&self.window)?;
        let covers = |target| only.is_none_or(|only| only == target);
        let loans: Vec<_> = self.loans.extract_if(.., |loan| covers(loan.target)).collect();
        loans.into_iter().for_each(|loan| self.take_back(loan));
        let (memory, me) = (&self.stage.memory, self.me);
        for (target, dealings) in self.dealings.iter_mut().enumerate().filter(|d| covers(d.0)) {
            (dealings.is_being_read, dealings.locally_complete) =
                (Default::default(), dealings.issued);
            if scope == Scope::Remote {
                visibility::check_complete(memory, target, me, &dealings.issued);
                order::check_cells(memory, target, me, &dealings.cells);
            }
        }
        Ok(())
    }

    fn take_back(&mut self, Loan { target, mut buffer, purpose }: Loan) {
        match purpose {
            Purpose::Source => {}
            Purpose::Slot(version) => visibility::check_fetched(target, &buffer, version),
            Purpose::Guarded => self.checkers().locks.check_guarded(target, number(&buffer)),
            Purpose::Cell(expected) => order::check_fetched(target, number(&buffer), expected),
            Purpose::Row(offset, updates) => {
                let bytes = buffer.len() / updates.len();
                for (place, (update, found)) in updates.iter().zip(buffer.chunks(bytes)).enumerate()
                {
                    let element = (target, offset + place * bytes);
                    self.checkers().atomicity.fetched(element, update, number(found));
                }
            }
        }
        buffer.fill(SPOILT);
        self.spent.push(buffer);
    }

    /// The buffer stays where it is until `finish` takes it back, or the window has gone.
    fn lend(&mut self, target: usize, mut buffer: Vec<u8>, purpose: Purpose) -> *mut u8 {
        let start = buffer.as_mut_ptr();
        self.loans.push(Loan { target, buffer, purpose });
        start
    }

    fn write(&mut self, target: usize, slot: usize, way: Way) -> Result<()> {
        let Dealings { issued, locally_complete: complete, ahead, is_being_read, .. } =
            self.dealings[target];
        if issued[slot] > complete[slot].max(ahead[slot]) {
            self.settle(target)?;
        } else if is_being_read[slot] {
            self.flush_local(target)?;
        }
        let (me, version) = (self.me, issued[slot] + 1);
        assert!(version < SPOILT, "the script is too long");
        self.dealings[target].issued[slot] = version;
        self.checkers().visibility.written(target, self.epoch, me, slot, version);
        let kind = match way {
            Way::PutSignal { .. } => Some(news::SIGNAL),
            Way::Put { notifies } | Way::Accumulate { notifies, .. } => {
                notifies.then_some(news::NOTIFICATION)
            }
        };
        self.checkers().news.written(target, me, (slot, version), ahead, kind);

        let range = self.stage.memory.slot(me, slot);
        let (bytes, at) = (range.len(), self.displacement(target, range.start));
        let fill = if matches!(way, Way::Accumulate { op: Op::Sum, .. }) { 1 } else { version };
        let source = self.lend(target, vec![fill; bytes], Purpose::Source);
        let (window, shape) = (&self.window, Shape::contiguous(bytes));
        let place = Place::new(target, at, shape);
        // SAFETY: the source is lent.
        unsafe {
            match way {
                Way::Put { notifies: false } => window.put(source, bytes, target, at),
                Way::Put { notifies: true } => window.put_notify(source, bytes, target, at, me),
                Way::PutSignal { adds } => {
                    self.dealings[target].signals += 1;
                    let number = self.dealings[target].signals;
                    let signal = if adds { Signal::Add(1) } else { Signal::Set(number) };
                    let word = self.displacement(target, self.stage.memory.signal(me));
                    window.put_signal(source, bytes, target, at, word, signal)
                }
                Way::Accumulate { element, op, notifies } => {
                    let place = if notifies { place.notifying(me) } else { place };
                    window.accumulate(Buffer::new(source, shape), place, element, op)
                }
            }
        }?;
        if bytes <= SMALL_BYTES {
            let copied = self.loans.pop().expect("just lent");
            self.take_back(copied);
        }
        Ok(())
    }

    fn get(&mut self, target: usize, offset: usize, bytes: usize, purpose: Purpose) -> Result<()> {
        let sink = self.lend(target, vec![SPOILT; bytes], purpose);
        // SAFETY: the sink is lent.
        unsafe { self.window.get(sink, bytes, target, self.displacement(target, offset)) }
    }

    fn get_slot(&mut self, target: usize, slot: usize) -> Result<()> {
        let Dealings { issued, locally_complete: complete, .. } = self.dealings[target];
        if issued[slot] > complete[slot] {
            self.settle(target)?;
        }
        self.dealings[target].is_being_read[slot] = true;
        let range = self.stage.memory.slot(self.me, slot);
        self.get(target, range.start, range.len(), Purpose::Slot(issued[slot]))
    }

    fn use_guarded(&mut self, target: usize, kind: LockKind) -> Result<()> {
        self.get(target, GUARDED, 8, Purpose::Guarded)?;
        self.flush_local(target)?;
        if kind == LockKind::Shared {
            return Ok(());
        }
        let next = self.checkers().locks.raise_guarded(target).to_le_bytes();
        // SAFETY: so short an origin is copied.
        unsafe { self.window.put(next.as_ptr(), 8, target, self.displacement(target, GUARDED)) }
    }

    /// One that, as a compare-swap, often expects `likely`.
    fn draw_update(&mut self, element: Element, change: Change, likely: u64) -> Update {
        let expected = likely ^ u64::from(self.random.u8(..4) == 0);
        Update::new(element, change, self.random.u64(..), expected)
    }

    fn update_cell(
        &mut self,
        target: usize,
        cell: usize,
        change: Change,
        fetches: bool,
    ) -> Result<()> {
        let before = self.dealings[target].cells[cell];
        let update = self.draw_update(CELLS[cell], change, before);
        self.dealings[target].cells[cell] = update.applied_to(before);
        let offset = self.stage.memory.cell(self.me, cell);
        self.update(target, offset, &[update], fetches.then_some(Purpose::Cell(before)))
    }

    fn update_row(
        &mut self,
        target: usize,
        row: usize,
        elements: std::ops::Range<usize>,
        change: Change,
        fetches: bool,
    ) -> Result<()> {
        let (start, element) = ROWS[row];
        let offset_of = |place| start + place * element.bytes();
        let mut updates = Vec::new();
        for place in elements.clone() {
            let present = self.stage.memory.value(target, offset_of(place), element);
            let update = self.draw_update(element, change, present);
            if place >= MIXED_ELEMENTS {
                self.checkers().atomicity.summed((target, offset_of(place)), &update);
            }
            updates.push(update);
        }
        let offset = offset_of(elements.start);
        let is_mixed = elements.start < MIXED_ELEMENTS;
        let purpose =
            if is_mixed { Purpose::Row(offset, updates.clone()) } else { Purpose::Source };
        self.update(target, offset, &updates, fetches.then_some(purpose))
    }

    /// Issues one operation on adjacent elements. It fetches if its result has a purpose.
    fn update(
        &mut self,
        target: usize,
        offset: usize,
        updates: &[Update],
        purpose: Option<Purpose>,
    ) -> Result<()> {
        let Update { element, change, expected, .. } = updates[0];
        let bytes_of = |u: &Update| u.operand.to_le_bytes().into_iter().take(element.bytes());
        let operands: Vec<_> = updates.iter().flat_map(bytes_of).collect();
        let sink = purpose.map(|purpose| self.lend(target, vec![SPOILT; operands.len()], purpose));
        let (window, source) = (&self.window, operands.as_ptr());
        let (shape, at) = (Shape::contiguous(operands.len()), self.displacement(target, offset));
        let (origin, place) = (Buffer::new(source, shape), Place::new(target, at, shape));
        let expected = (&raw const expected).cast();
        // SAFETY: the sink is lent, and so short an origin is copied.
        unsafe {
            match (change, sink) {
                (Change::Op(op), None) => window.accumulate(origin, place, element, op),
                (Change::Op(op), Some(sink)) if updates.len() == 1 => {
                    window.fetch_and_op(source, sink, element, op, target, at)
                }
                (Change::Op(op), Some(sink)) => {
                    window.get_accumulate(origin, Buffer::new(sink, shape), place, element, op)
                }
                (Change::CompareSwap, sink) => {
                    let sink = sink.expect("a compare-swap fetches");
                    window.compare_and_swap(expected, source, sink, element, target, at)
                }
            }
        }
    }
}
