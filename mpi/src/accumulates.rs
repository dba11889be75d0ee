//! The atomic operations.

use std::ffi::c_int;

use farside::Op;
use farside::raw::{Element, Shape};

use crate::datatype::{self, Basic, Datatype, Makeup};
use crate::fault::{Result, fault};
use crate::host::{Code, Handle, HandlePlace, host, meaning};
use crate::operands::{Data, Local, Position, Remote, filled};
use crate::requests::with_request;
use crate::window::{Win, on_window};

#[inline(always)]
fn operation(op: Handle) -> Result<Op> {
    meaning(&host().abi.ops, op).ok_or_else(|| {
        fault!(Op, "the operation is null or the program's own; use a predefined one")
    })
}

#[inline(always)]
fn element_for(basic: Basic, op: Op) -> Result<Element> {
    if basic.supports(op) {
        return Ok(basic.element);
    }
    let Basic { kind, element } = basic;
    Err(fault!(
        Op,
        "{op:?} is not defined on this type ({kind:?}, {} bytes); use another",
        element.bytes()
    ))
}

/// The element that the target is made of, which the other sides must match.
fn common_element(target: &Data, others: [&Data; 2], op: Op) -> Result<(Element, Op)> {
    let refusal = || fault!(Type, "the sides hold different predefined types; build all from one");
    let basic = match target.makeup() {
        // Nothing will be touched, but the rank and the epoch are still to be checked.
        Makeup::Nothing => return Ok((Element::U8, Op::Replace)),
        Makeup::Only(basic) => basic,
        Makeup::Mixed => return Err(refusal()),
    };
    let matches = |side: &Data| match side.makeup() {
        Makeup::Only(other) => basic.accepts(other),
        makeup => makeup == Makeup::Nothing,
    };
    if others.into_iter().all(matches) { Ok((element_for(basic, op)?, op)) } else { Err(refusal()) }
}

/// The type of an operation on a single element.
#[inline(always)]
unsafe fn predefined(handle: Handle) -> Result<Basic> {
    #[cold]
    unsafe fn look_up(handle: Handle) -> Result<Basic> {
        // SAFETY: the program's own argument.
        match *unsafe { Datatype::of(handle) }? {
            Datatype { is_predefined: true, makeup: Makeup::Only(basic), .. } => Ok(basic),
            _ => Err(fault!(Type, "the datatype is a derived one; use a predefined one")),
        }
    }
    // SAFETY: as above.
    datatype::plain(handle).map_or_else(|| unsafe { look_up(handle) }, |plain| Ok(plain.basic))
}

#[inline(always)]
fn check_buffers<const N: usize>(buffers: [*const u8; N]) -> Result {
    if buffers.iter().any(|buffer| buffer.is_null()) {
        return Err(fault!(Buffer, "a buffer is null; give memory for one element"));
    }
    Ok(())
}

impl Win {
    #[inline(always)]
    unsafe fn accumulate(
        &self,
        origin: Local,
        target: Remote,
        op: Handle,
        counter: Option<usize>,
    ) -> Result {
        let op = operation(op)?;
        let Some((plain, bytes)) = origin.same_block_as(target) else {
            // SAFETY: the same contract.
            return unsafe { self.accumulate_shaped(origin, target, op, counter) };
        };
        let (block, element) = (Shape::contiguous(bytes), element_for(plain.basic, op)?);
        let (rank, displacement) = (target.rank as usize, target.displacement as usize);
        let place = Position { rank, displacement }.place(block, counter);
        // SAFETY: MPI lends the buffer for as long as Farside needs it.
        Ok(unsafe { self.raw.accumulate(origin.buffer(block), place, element, op) }?)
    }

    #[inline(never)]
    unsafe fn accumulate_shaped(
        &self,
        origin: Local,
        target: Remote,
        op: Op,
        counter: Option<usize>,
    ) -> Result {
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (sent, room) = (origin.data()?, target.data()?);
            let (element, op) = common_element(&room, [&sent, &room], op)?;
            filled(sent.elements(), room.elements(), |room| {
                let origin = origin.buffer(sent.elements());
                Ok(self.raw.accumulate(origin, position.place(room, counter), element, op)?)
            })
        }
    }

    unsafe fn get_accumulate(
        &self,
        origin: Local,
        result: Local,
        target: Remote,
        op: Handle,
        counter: Option<usize>,
    ) -> Result {
        let op = operation(op)?;
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (held, room) = (target.data()?, result.data()?);
            // A no-op's origin may be anything.
            let operands = (op != Op::NoOp).then(|| origin.data()).transpose()?;
            let sent = operands.as_ref().unwrap_or(&held);
            let (element, op) = common_element(&held, [sent, &room], op)?;
            let fetch = |part: Shape<'_>, op, counter| {
                filled(part, room.elements(), |room| {
                    let (origin, result) = (origin.buffer(sent.elements()), result.buffer(room));
                    Ok(self.raw.get_accumulate(
                        origin,
                        result,
                        position.place(part, counter),
                        element,
                        op,
                    )?)
                })
            };
            filled(sent.elements(), held.elements(), |updated| {
                // All of the target is fetched, also where the origin is too short to update it.
                if updated.total_bytes() != held.elements().total_bytes() {
                    fetch(held.elements(), Op::NoOp, None)?;
                    self.raw.flush_local(position.rank)?;
                }
                fetch(updated, op, counter)
            })
        }
    }
}

/// They differ in whether they fetch, notify and give a request.
macro_rules! accumulate {
    (
        $function:ident, $call:literal, $method:ident($($result:ident, $result_count:ident, $result_datatype:ident)?)
        $([$index:ident])? $(, $request:ident)?
    ) => {
        #[inline(never)]
        pub(crate) unsafe extern "C-unwind" fn $function<Count: Into<i64>>(
            start: *const u8,
            count: Count,
            datatype: Handle,
            $($result: *mut u8, $result_count: Count, $result_datatype: Handle,)?
            rank: c_int,
            displacement: isize,
            target_count: Count,
            target_datatype: Handle,
            op: Handle,
            $($index: c_int,)?
            window: Handle,
            $($request: HandlePlace,)?
        ) -> Code {
            let origin = Local::new(start, count, datatype);
            $(let $result = Local::new($result, $result_count, $result_datatype);)?
            let target = Remote::new(rank, displacement, target_count, target_datatype);
            // SAFETY: the program's own arguments.
            on_window($call, window, |win| unsafe {
                let issue = || {
                    let counter = None $(.or(win.counter_at(rank, $index)?))?;
                    win.$method(origin, $($result,)? target, op, counter)
                };
                $(let issue = || with_request(win, rank, $request, issue);)?
                issue()
            })
        }
    };
}

accumulate!(accumulate, "Accumulate", accumulate());
accumulate!(request_accumulate, "Raccumulate", accumulate(), request);
accumulate!(get_accumulate, "Get_accumulate", get_accumulate(result, count, datatype));
accumulate!(
    request_get_accumulate,
    "Rget_accumulate",
    get_accumulate(result, count, datatype),
    request
);
accumulate!(accumulate_notify, "Accumulate_notify", accumulate()[index]);
accumulate!(request_accumulate_notify, "Raccumulate_notify", accumulate()[index], request);
accumulate!(
    get_accumulate_notify,
    "Get_accumulate_notify",
    get_accumulate(result, count, datatype)[index]
);
accumulate!(
    request_get_accumulate_notify,
    "Rget_accumulate_notify",
    get_accumulate(result, count, datatype)[index],
    request
);

#[inline(never)]
pub(crate) unsafe extern "C-unwind" fn fetch_and_op(
    operand: *const u8,
    result: *mut u8,
    datatype: Handle,
    rank: c_int,
    displacement: isize,
    op: Handle,
    window: Handle,
) -> Code {
    // SAFETY: the program's own arguments.
    on_window("Fetch_and_op", window, |win| unsafe {
        let op = operation(op)?;
        let element = element_for(predefined(datatype)?, op)?;
        let Some(Position { rank, displacement }) = Position::of(rank, displacement)? else {
            return Ok(());
        };
        check_buffers([result, if op == Op::NoOp { result } else { operand }])?;
        Ok(win.raw.fetch_and_op(operand, result, element, op, rank, displacement)?)
    })
}

#[inline(never)]
pub(crate) unsafe extern "C-unwind" fn compare_and_swap(
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    datatype: Handle,
    rank: c_int,
    displacement: isize,
    window: Handle,
) -> Code {
    // SAFETY: the program's own arguments.
    on_window("Compare_and_swap", window, |win| unsafe {
        let basic = predefined(datatype)?;
        if !basic.is_integer() {
            return Err(fault!(
                Type,
                "this type cannot be compared; use an integer, logical or byte"
            ));
        }
        let Some(Position { rank, displacement }) = Position::of(rank, displacement)? else {
            return Ok(());
        };
        check_buffers([new, expected, result])?;
        Ok(win.raw.compare_and_swap(expected, new, result, basic.element, rank, displacement)?)
    })
}
