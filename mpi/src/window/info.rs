//! Hints. As on the hosts, an unknown key is ignored, and so is a promise that cannot be read.

use std::ffi::CStr;

use farside::{AccumulateOrdering, Hints, MemoryModel};

use super::on_window;
use crate::fault::{Result, fault, place};
use crate::host::{Code, Handle, HandlePlace, info_value, new_info};

const ALIGNMENT: &CStr = c"mpi_minimum_memory_alignment";
const NON_CONTIGUOUS: &CStr = c"alloc_shared_noncontig";
const ORDERING: &CStr = c"accumulate_ordering";
const CPU_ATOMICS: &CStr = c"farside_cpu_atomics";
const MODEL: &CStr = c"farside_memory_model";

const ORDERS: [&str; 4] = ["rar", "raw", "war", "waw"];
const SWITCH: [&str; 2] = ["false", "true"];
const MODELS: [&str; 2] = ["unified", "separate"];

/// Promises that would make Farside no faster, each with its values, the default first.
const KEPT: [(&CStr, [&str; 2]); 4] = [
    (c"no_locks", SWITCH),
    (c"accumulate_ops", ["same_op_no_op", "same_op"]),
    (c"same_size", SWITCH),
    (c"same_disp_unit", SWITCH),
];

/// What a program has promised, for it to read back.
pub(super) struct Promises {
    /// For each of `KEPT`, whether it has its second value.
    kept: [bool; KEPT.len()],
    /// For each of `ORDERS`, whether it is required.
    orders: [bool; ORDERS.len()],
}

impl Promises {
    unsafe fn update(&mut self, info: Handle) -> Result {
        // SAFETY: the program's own argument.
        let read = |key| unsafe { info_value(info, key) };
        for (kept, (key, values)) in self.kept.iter_mut().zip(KEPT) {
            *kept = read(key)?.and_then(|value| choice(&value, values)).unwrap_or(*kept);
        }
        if let Some(list) = read(ORDERING)? {
            let words = || list.split(',').map(str::trim);
            if list == "none" || words().all(|word| ORDERS.contains(&word)) {
                self.orders = ORDERS.map(|order| words().any(|word| word == order));
            }
        }
        Ok(())
    }
}

fn choice(value: &str, values: [&str; 2]) -> Option<bool> {
    values.contains(&value).then_some(value == values[1])
}

pub(super) unsafe fn read_hints(info: Handle) -> Result<(Hints, Promises)> {
    // SAFETY: the program's own argument.
    unsafe {
        let mut promises = Promises { kept: Default::default(), orders: [true; 4] };
        promises.update(info)?;
        let ours = |key: &CStr, values: [&str; 2]| match info_value(info, key)? {
            Some(value) => choice(&value, values).ok_or_else(|| {
                fault!(InfoValue, "the hint {key:?} is {value:?}; use {}", values.join(" or "))
            }),
            None => Ok(false),
        };
        let is_ordered = promises.orders.contains(&true);
        let hints = Hints::default()
            .alignment(alignment(info)?)
            .non_contiguous(
                info_value(info, NON_CONTIGUOUS)?.is_some_and(|value| value == SWITCH[1]),
            )
            .accumulate_ordering(if is_ordered {
                AccumulateOrdering::ALL
            } else {
                AccumulateOrdering::NONE
            })
            .cpu_atomics(ours(CPU_ATOMICS, SWITCH)?)
            .model(if ours(MODEL, MODELS)? { MemoryModel::Separate } else { MemoryModel::Unified });
        Ok((hints, promises))
    }
}

/// Unlike a promise, this cannot be ignored.
pub(crate) unsafe fn alignment(info: Handle) -> Result<usize> {
    let default = Hints::default().alignment;
    // SAFETY: the program's own argument.
    let Some(value) = unsafe { info_value(info, ALIGNMENT) }? else { return Ok(default) };
    match parse_size::Config::new().with_binary().parse_size(&value) {
        Ok(bytes) if bytes == 0 || bytes.is_power_of_two() => Ok(default.max(bytes as usize)),
        _ => Err(fault!(InfoValue, "the hint {ALIGNMENT:?} is {value:?}; use a power of two")),
    }
}

pub(crate) unsafe extern "C-unwind" fn set(window: Handle, info: Handle) -> Code {
    on_window("Win_set_info", window, |win| {
        let mut promises = win.promises.lock();
        // SAFETY: the program's own argument.
        unsafe { promises.update(info) }?;
        // Farside settled this when the window was made.
        if win.raw.hints().accumulate_ordering == AccumulateOrdering::NONE {
            promises.orders = [false; 4];
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C-unwind" fn get(window: Handle, answer: HandlePlace) -> Code {
    on_window("Win_get_info", window, |win| {
        place(answer.0, "info_used")?;
        let (hints, promises) = (win.raw.hints(), win.promises.lock());
        let word = |values: [&str; 2], is_second: bool| values[usize::from(is_second)].to_owned();
        let orders = ORDERS.iter().zip(promises.orders).filter(|order| order.1);
        let orders = orders.map(|order| *order.0).collect::<Vec<_>>().join(",");
        let mut entries = vec![
            (ORDERING, if orders.is_empty() { "none".into() } else { orders }),
            (c"mpi_accumulate_granularity", "0".into()),
            (c"mpi_memory_alloc_kinds", "mpi,system".into()),
            (ALIGNMENT, hints.alignment.to_string()),
            (NON_CONTIGUOUS, word(SWITCH, hints.non_contiguous)),
            (CPU_ATOMICS, word(SWITCH, hints.cpu_atomics)),
            (MODEL, word(MODELS, hints.model == MemoryModel::Separate)),
        ];
        entries.extend(
            KEPT.iter().zip(promises.kept).map(|(&(key, values), is)| (key, word(values, is))),
        );
        // SAFETY: the program's own argument.
        unsafe { answer.write(new_info(&entries)?) };
        Ok(())
    })
}
