//! Put and get.

use std::ffi::c_int;

use crate::fault::Result;
use crate::host::{Code, Handle, HandlePlace};
use crate::operands::{Local, Remote, filled};
use crate::requests::with_request;
use crate::window::{Win, on_window};

impl Win {
    #[inline(always)]
    unsafe fn put(&self, origin: Local, target: Remote) -> Result {
        let (rank, displacement) = (target.rank as usize, target.displacement as usize);
        // SAFETY: MPI lends the buffer for as long as the engine needs it.
        unsafe {
            match origin.same_block_as(target) {
                Some((_, bytes)) => Ok(self.raw.put(origin.start, bytes, rank, displacement)?),
                None => self.put_shaped(origin, target),
            }
        }
    }

    #[inline(always)]
    unsafe fn get(&self, result: Local, target: Remote) -> Result {
        let (rank, displacement) = (target.rank as usize, target.displacement as usize);
        // SAFETY: as above.
        unsafe {
            match result.same_block_as(target) {
                Some((_, bytes)) => Ok(self.raw.get(result.start, bytes, rank, displacement)?),
                None => self.get_shaped(result, target),
            }
        }
    }

    #[inline(never)]
    unsafe fn put_shaped(&self, origin: Local, target: Remote) -> Result {
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (sent, room) = (origin.data()?, target.data()?);
            filled(sent.shape(), room.shape(), |room| {
                Ok(self.raw.put_shaped(origin.buffer(sent.shape()), position.place(room))?)
            })
        }
    }

    #[inline(never)]
    unsafe fn get_shaped(&self, result: Local, target: Remote) -> Result {
        let Some(position) = target.position()? else { return Ok(()) };
        // SAFETY: as above.
        unsafe {
            let (sent, room) = (target.data()?, result.data()?);
            filled(sent.shape(), room.shape(), |room| {
                Ok(self.raw.get_shaped(result.buffer(room), position.place(sent.shape()))?)
            })
        }
    }
}

/// The four differ only in their direction, and in whether they give a request.
macro_rules! transfer {
    ($function:ident, $call:literal, $method:ident $(, $request:ident)?) => {
        pub(crate) unsafe extern "C-unwind" fn $function<Count: Into<i64>>(
            start: *mut u8,
            count: Count,
            datatype: Handle,
            rank: c_int,
            displacement: isize,
            target_count: Count,
            target_datatype: Handle,
            window: Handle,
            $($request: HandlePlace,)?
        ) -> Code {
            let local = Local::new(start, count, datatype);
            let target = Remote::new(rank, displacement, target_count, target_datatype);
            // SAFETY: the program's own arguments.
            on_window($call, window, #[inline(always)] |win| unsafe {
                let issue = || win.$method(local, target);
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
