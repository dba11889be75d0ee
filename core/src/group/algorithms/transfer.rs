//! Moving bytes from one member's buffer to another's, when both know how many.
//!
//! Up to a limit they go at once, as frames. For more the receiver registers its buffer and says
//! where that is, and the sender writes there and then says so. A receiver that cannot register
//! asks for frames, which it is then there to take.

use bytemuck::{Pod, Zeroable};
use farside_providers::{Access, Remote};

use crate::Result;
use crate::data::{Blocks, Fragment, Operation};
use crate::group::control::{Link, Tag};
use crate::worker::registration::Registration;
use crate::worker::{Lane, Scope, Via};

/// Up to here, two more copies cost less than a registration and two more trips.
pub(super) const EAGER_BYTES_MAX: usize = 128 << 10;

/// Where a receiver wants its bytes. All zeroes ask for frames.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Room {
    address: usize,
    remote: [u64; 2],
}

/// Sends to one member while it receives from another. Either side may be empty.
pub(super) async fn transfer(
    link: Link<'_>,
    (to, source): (usize, &[u8]),
    (from, sink): (usize, &mut [u8]),
) -> Result<()> {
    let registration = if sink.len() > EAGER_BYTES_MAX { offer(link, from, sink)? } else { None };
    let moved = exchange(link, (to, source), (from, sink), registration.is_some()).await;
    // Only a failure of the job stops a write that is under way.
    let fail = |error| link.control.worker().fail(error);
    if registration.is_some() { moved.map_err(fail) } else { moved }
}

async fn exchange(
    link: Link<'_>,
    (to, source): (usize, &[u8]),
    (from, sink): (usize, &mut [u8]),
    is_offered: bool,
) -> Result<()> {
    let mut room = Room::zeroed();
    if source.len() > EAGER_BYTES_MAX {
        link.receive(to, Tag::ROOM, bytemuck::bytes_of_mut(&mut room)).await?;
    }
    if room.address != 0 {
        write(link, to, source, room)?;
    } else if !source.is_empty() {
        link.send(to, Tag::DATA, source)?;
    }
    let written = &mut [0];
    link.receive(from, Tag::DATA, if is_offered { written } else { sink }).await
}

/// The result must be dropped before `sink` is used again.
fn offer(link: Link<'_>, from: usize, sink: &mut [u8]) -> Result<Option<Registration>> {
    let (job, start) = (link.control.job(), sink.as_mut_ptr());
    let can_write = job.worker.lane_to(link.control.peer(from)) == Lane::Network
        && job.network.as_ref().is_some_and(|network| network.rma.is_some());
    // SAFETY: the caller borrows the sink for longer than it keeps this. A call that is forgotten
    // half way is a non-blocking one, which owns its buffers.
    let register = || unsafe { Registration::new(&job.worker, start, sink.len(), Access::Remote) };
    let registration = can_write.then(register).and_then(Result::ok);
    let room = registration.as_ref().map_or(Room::zeroed(), |registration| {
        let Remote { address, key } = registration.remote();
        Room { address: start.expose_provenance(), remote: [address, key] }
    });
    link.send(from, Tag::ROOM, bytemuck::bytes_of(&room)).map(|()| registration)
}

/// It waits only for the receiver's network, which its progress thread serves.
fn write(link: Link<'_>, to: usize, source: &[u8], room: Room) -> Result<()> {
    let (worker, peer, [address, key]) =
        (link.control.worker(), link.control.peer(to), room.remote);
    let put =
        Fragment::block(Operation::Put, source.len(), Blocks::at(source.as_ptr()), Blocks::NONE);
    // SAFETY: the flush ends the use of the source, as does a failure.
    unsafe { worker.transfer(Lane::Network, peer, &put, (Remote { address, key }, room.address)) }?;
    let flush = || worker.flush(Lane::Network, peer, Scope::Remote);
    let tell = || link.send(to, Tag::DATA, &[0]);
    // Where the word of it stays behind the data, it saves the receiver a round trip.
    match worker.inspect(Lane::Network, |it| it.follows_all(peer, Via::Frame)) {
        true => tell().and(flush()),
        false => flush().and_then(|()| tell()),
    }
}
