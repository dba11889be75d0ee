use super::*;
use crate::message::stream::WINDOW_WORDS;

fn message(kind: Kind, messenger: u32, payload: &[u8]) -> Message<'_> {
    Message::of_engine(kind, messenger, payload)
}

fn deliver(to: &mut Queues, frame: &[u8]) -> crate::Result<bool> {
    let words: Vec<u64> = bytemuck::pod_collect_to_vec(frame);
    let (header, body) = bytemuck::cast_slice(&words).split_at(size_of::<StreamHeader>());
    Ok(to.receive(&bytemuck::pod_read_unaligned(header), body).is_some())
}

/// Each of the two is the other's peer 0.
fn send_directly(from: &mut Queues, to: &mut Queues, kind: Kind) -> Option<usize> {
    let (header, message) = (StreamHeader::new(0, 0), message(kind, 0, b"hello"));
    let send = |stream: &mut Stream| stream.send_directly(header, &message, |it| deliver(to, it));
    from.send_directly(0, kind, send).unwrap()
}

/// Takes all that has arrived, and runs `handler` before it counts as handled.
fn handle(queues: &mut Queues, handler: impl FnOnce(&mut Queues)) {
    let mut words = Vec::new();
    let (link, ..) = queues.take_ready(&mut words).unwrap();
    handler(queues);
    queues.settle(link, words.len(), &[]).unwrap();
}

#[test]
fn the_direct_path_gives_its_credits_back() {
    let [mut origin, mut target]: [Queues; 2] = Default::default();
    for _ in 0..WINDOW_WORDS {
        let place = send_directly(&mut origin, &mut target, Kind::Request).unwrap();
        handle(&mut target, |it| _ = send_directly(it, &mut origin, Kind::Reply).unwrap());
        let answer = origin.replies.take(place).unwrap().unwrap();
        // SAFETY: its place is still reserved.
        assert_eq!(unsafe { answer.as_ref() }, b"hello");
        origin.replies.release(place);
        assert!(!origin.has_work() && !target.has_work());
    }
}

#[test]
fn a_direct_request_overtakes_nothing_and_heeds_a_pause() {
    let [mut batching, mut paused, mut target]: [Queues; 3] = Default::default();
    batching.offer(0, &message(Kind::OneWay, 0, &[])).unwrap();
    assert_eq!(send_directly(&mut batching, &mut target, Kind::Request), None);
    paused.pauses = 1;
    assert_eq!(send_directly(&mut paused, &mut target, Kind::Request), None);
}

#[test]
fn a_reply_waits_for_the_handler_of_an_earlier_message() {
    let [mut origin, mut target]: [Queues; 2] = Default::default();
    let place = send_directly(&mut origin, &mut target, Kind::Request).unwrap();
    send_directly(&mut target, &mut origin, Kind::Request).unwrap();
    handle(&mut origin, |it| _ = send_directly(&mut target, it, Kind::Reply).unwrap());
    assert!(!origin.replies.has_come(place) && origin.has_ready());
}

#[test]
fn a_pause_reaches_the_members_of_every_messenger_that_adds_to_the_backlog() {
    let (mut queues, load) = (Queues::default(), vec![0; 64 << 10]);
    let link = queues.link_to(0);
    while queues.pausing.is_empty() {
        queues.push(link, &message(Kind::OneWay, 0, &load), &[0, 1, 2]);
    }
    queues.push(link, &message(Kind::OneWay, 1, &load), &[0, 3]);
    let asked = queues.links.iter().filter(|it| it.stream.asks_pause).map(|it| it.peer);
    assert_eq!(Vec::from_iter(asked), [0, 1, 2, 3]);
}
