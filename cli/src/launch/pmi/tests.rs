//! The server, against ranks that say anything at all.

use farside_fuzz::{Input, fuzz};

use super::*;

const RANKS: usize = 2;

fn any_request(input: &mut Input<'_>) -> Vec<u8> {
    let rare = ["init pmi_version=1", "get_maxes", "get_my_kvsname", "abort exitcode=3", "spawn"];
    let usual = ["put", "get", "barrier_in"];
    let commands: &[_] = if input.rarely() { &rare } else { &usual };
    let command = input.pick(commands);
    let (key, value) = (input.below(4), input.any::<u8>());
    let mut request = format!("cmd={command} kvsname={KVS_NAME} key={key} value={value}\n").into();
    input.spoil(&mut request);
    request
}

/// The first field of that name, found in another way than the server's.
fn field(line: &[u8], name: &str) -> Option<String> {
    let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
    let mut fields = line.split(' ').filter_map(|field| field.split_once('='));
    fields.find(|field| field.0 == name).map(|field| field.1.to_owned())
}

#[test]
fn fuzz_pmi_requests() {
    let (mut values_got, mut refusals) = (0_u64, 0_u64);
    fuzz(2_000, |input| {
        let mut server = Server::new(RANKS);
        let (mut visible, mut pending) = (server.visible.clone(), HashMap::new());
        let mut is_waiting = [false; RANKS];
        while !input.is_spent() {
            let (rank, request) = (input.below(RANKS), any_request(input));
            let [command, key, value] = ["cmd", "key", "value"].map(|name| field(&request, name));
            match server.handle(rank, &request) {
                Ok(Action::Reply(reply)) => {
                    assert!(reply.len() < 2 * REQUEST_BYTES_MAX && !reply.contains('\n'));
                    if command.as_deref() == Some("put") {
                        pending.insert(key.unwrap(), value.unwrap());
                    } else if command.as_deref() == Some("get") {
                        let [rc, got] = ["rc", "value"].map(|name| field(reply.as_bytes(), name));
                        let got = got.filter(|_| rc.as_deref() == Some("0"));
                        assert_eq!(got.as_ref(), visible.get(&key.unwrap()));
                        values_got += u64::from(got.is_some());
                    }
                }
                Ok(Action::Wait) => assert!(!std::mem::replace(&mut is_waiting[rank], true)),
                Ok(Action::ReplyToAll(_)) => {
                    assert!((0..RANKS).all(|other| is_waiting[other] == (other != rank)));
                    is_waiting = [false; RANKS];
                    visible.extend(pending.drain());
                }
                Ok(_) => {}
                Err(_) => refusals += 1,
            }
        }
    });
    assert!(values_got > 1000 && refusals > 1000, "{values_got} values and {refusals} refusals");
}

#[test]
fn the_store_and_its_lines_are_bounded() {
    let mut server = Server::new(1);
    let mut put = |key: usize, value: &str| {
        let request = format!("cmd=put kvsname={KVS_NAME} key={key} value={value}\n");
        server.handle(0, request.as_bytes()).map(drop).map_err(|error| error.to_string())
    };
    assert!(put(0, &"0".repeat(REQUEST_BYTES_MAX)).unwrap_err().contains("at most 1024 bytes"));
    // The launcher has a key of its own.
    (1..KEYS_PER_RANK_MAX).try_for_each(|key| put(key, "0")).unwrap();
    assert!(put(0, "0").unwrap_err().contains("keys for each rank"));
}
