use std::io::Write;

use farside_fuzz::{Input, fuzz};
use socket2::{Domain, Type};

use super::*;

const BYTES: usize = 3000;
/// A region or a sink, with this much on either side that must stay zero.
const MARGIN: usize = 64;

#[derive(Default)]
struct News {
    frames: Vec<Vec<u8>>,
    through: Ticket,
}

impl Events for News {
    fn completed(&mut self, _: usize, through: Ticket) {
        assert_eq!(std::mem::replace(&mut self.through, through), through - 1);
    }

    fn frame(&mut self, frame: &[u8]) {
        assert!(!frame.len().is_multiple_of(8) || frame.as_ptr().cast::<u64>().is_aligned());
        self.frames.push(frame.to_vec());
    }
}

fn packet(header: Header, fill: u8) -> Vec<u8> {
    let (padding, payload) = (vec![0; header.padding_bytes()], vec![fill; header.payload_bytes()]);
    [bytemuck::bytes_of(&header), &padding, &payload].concat()
}

/// Has a link receive a stream in pieces of any length, up to its first error.
fn feed(
    link: &mut Link,
    mut far: &Socket,
    mut stream: &[u8],
    regions: &Regions,
    input: &mut Input<'_>,
) -> io::Result<News> {
    let mut news = News::default();
    while !stream.is_empty() {
        let bytes = if input.is_spent() { 1000 } else { 1 + input.below(700) };
        far.write_all(stream.split_off(..bytes.min(stream.len())).unwrap())?;
        while link.receive(regions, &mut news)? {}
    }
    Ok(news)
}

#[test]
fn fuzz_packets() {
    let (mut sound_runs, mut refusals) = (0_u64, 0_u64);
    fuzz(2_000, |input| {
        let [mut window, mut sink, mut expected] = [(); 3].map(|()| vec![0; BYTES + 2 * MARGIN]);
        let (near, far) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        let (mut link, mut regions) = (Link::new(near, 0), Regions::default());
        let remote = regions.add(window[MARGIN..].as_mut_ptr(), BYTES).unwrap().remote;
        let sink_start = sink[MARGIN..].as_mut_ptr();
        let (mut stream, mut frames, mut reads, mut is_sound) = (Vec::new(), Vec::new(), 0, true);
        for fill in 1..=input.below(10) as u8 {
            let bytes = 1 + input.below(BYTES);
            let offset = input.number(BYTES + 1 - bytes);
            let Remote { address, key } = remote.plus(offset);
            let kind = input.pick(&[kind::FRAME, kind::WRITE, kind::READ, kind::DATA]);
            let is_inside = offset <= BYTES - bytes;
            match kind {
                kind::FRAME => frames.push(vec![fill; bytes]),
                kind::WRITE if is_inside => expected[MARGIN + offset..][..bytes].fill(fill),
                kind::DATA => {
                    let sink = Local { start: sink_start, bytes, descriptor: 0 };
                    // SAFETY: the sink outlives the link.
                    reads = unsafe { link.read(sink, remote) };
                }
                _ => is_sound &= is_inside,
            }
            let mut packet = packet(Header { address, key, ..Header::new(kind, bytes) }, fill);
            is_sound &= !input.spoil(&mut packet);
            stream.extend(packet);
        }
        let outcome = feed(&mut link, &far, &stream, &regions, input);
        for memory in [&window, &sink] {
            assert!(memory[..MARGIN].iter().chain(&memory[MARGIN + BYTES..]).all(|&it| it == 0));
        }
        refusals += u64::from(outcome.is_err());
        if is_sound {
            let news = outcome.unwrap();
            assert!(news.frames == frames && news.through == reads && window == expected);
            sound_runs += 1;
        }
    });
    assert!(sound_runs > 500 && refusals > 100, "{sound_runs} and {refusals}");
}
