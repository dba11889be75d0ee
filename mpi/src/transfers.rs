//! Put and get.

use std::ffi::c_int;

use crate::fault::Result;
use crate::host::{Code, Handle, HandlePlace};
use crate::operands::{Local, Remote, filled};
use crate::requests::with_request;
use crate::window::{Win, on_window};

impl Win {
    #[inline(always)]
    unsafe fn put(&self, origin: Local, target: Remote, counter: Option<usize>) -> Result {
        let (rank, displacement) = (target.rank as usize, target.displacement as usize);
        // SAFETY: MPI lends the buffer for as long as Farside needs it.
        unsafe {
            match (origin.same_block_as(target), counter) {
                (Some((_, bytes)), None) => {
                    Ok(self.raw.put(origin.start, bytes, rank, displacement)?)
                }
                (Some((_, bytes)), Some(counter)) => {
                    Ok(self.raw.put_notify(origin.start, bytes, rank, displacement, counter)?)
                }
                (None, _) => self.put_shaped(origin, target, counter),
            }
        }
    }

    #[inline(always)]
    unsafe fn get(&self, result: Local, target: Remote, counter: Option<usize>) -> Result {
        let (rank, displacement) = (target.rank as usize, target.displacement as usize);
        // SAFETY: as above.
        unsafe {
            match result.same_block_as(target) {
                Some((_, bytes)) if counter.is_none() => {
                    Ok(self.raw.get(result.start, bytes, rank, displacement)?)
                }
                _ => self.get_shaped(result, target, counter),
            }
        }
    }

    #[inline(never)]
    unsafe fn put_shaped(&self, origin: Local, target: Remote, counter: Option<usize>) -> Result {
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (sent, room) = (origin.data()?, target.data()?);
            filled(sent.shape(), room.shape(), |room| {
                Ok(self
                    .raw
                    .put_shaped(origin.buffer(sent.shape()), position.place(room, counter))?)
            })
        }
    }

    #[inline(never)]
    unsafe fn get_shaped(&self, result: Local, target: Remote, counter: Option<usize>) -> Result {
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (sent, room) = (target.data()?, result.data()?);
            filled(sent.shape(), room.shape(), |room| {
                Ok(self
                    .raw
                    .get_shaped(result.buffer(room), position.place(sent.shape(), counter))?)
            })
        }
    }
}

/// They differ only in their direction, and in whether they notify and give a request.
macro_rules! transfer {
    ($function:ident, $call:literal, $method:ident $([$index:ident])? $(, $request:ident)?) => {
        #[inline(never)]
        pub(crate) unsafe extern "C-unwind" fn $function<Count: Into<i64>>(
            start: *mut u8,
            count: Count,
            datatype: Handle,
            rank: c_int,
            displacement: isize,
            target_count: Count,
            target_datatype: Handle,
            $($index: c_int,)?
            window: Handle,
            $($request: HandlePlace,)?
        ) -> Code {
            let local = Local::new(start, count, datatype);
            let target = Remote::new(rank, displacement, target_count, target_datatype);
            // SAFETY: the program's own arguments.
            on_window($call, window, #[inline(always)] |win| unsafe {
                let issue = || win.$method(local, target, None $(.or(win.counter_at(rank, $index)?))?);
                $(let issue = || with_request(win, rank, $request, issue);)?
                issue()
            })
        }
    };
}

transfer!(put, "Put", put);
transfer!(get, "Get", get);
transfer!(request_put, "Rput", put, request);
transfer!(request_get, "Rget", get, request);
transfer!(put_notify, "Put_notify", put[index]);
transfer!(get_notify, "Get_notify", get[index]);
transfer!(request_put_notify, "Rput_notify", put[index], request);
transfer!(request_get_notify, "Rget_notify", get[index], request);
