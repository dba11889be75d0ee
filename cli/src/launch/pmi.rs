//! The server's side of PMI-1, without any I/O.
//!
//! The replies are Hydra's. The rules are Slurm's, which are stricter, so that a client that works
//! here works under `srun`: one request in one short write, and no put visible before a barrier.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};

/// The longest request, with its newline.
pub const REQUEST_BYTES_MAX: usize = 1024;
const KEY_BYTES_MAX: usize = 64;
/// Farside and MPICH each put a handful.
const KEYS_PER_RANK_MAX: usize = 16_384;
const KVS_NAME: &str = "farside";

/// What the launcher must do about a request.
pub enum Action {
    Reply(String),
    /// The rank has entered a barrier that others have yet to reach.
    Wait,
    ReplyToAll(&'static str),
    /// The rank is about to exit because the job has lost another. Only Farside says so.
    NoteSurvivor,
    Abort {
        exit_code: i32,
    },
}

pub struct Server {
    ranks: usize,
    visible: HashMap<String, String>,
    put_since_barrier: HashMap<String, String>,
    in_barrier: BTreeSet<usize>,
    has_clients: bool,
}

impl Server {
    pub fn new(ranks: usize) -> Self {
        // From node 0, on one node, all the ranks.
        let mapping = ("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{ranks}))"));
        Self {
            ranks,
            visible: HashMap::from([mapping]),
            put_since_barrier: HashMap::new(),
            in_barrier: BTreeSet::new(),
            has_clients: false,
        }
    }

    /// Whether any rank has begun to join the job.
    pub fn has_clients(&self) -> bool {
        self.has_clients
    }

    /// Whether some rank waits in a barrier that `rank` has not entered.
    pub fn is_awaited(&self, rank: usize) -> bool {
        !self.in_barrier.is_empty() && !self.in_barrier.contains(&rank)
    }

    /// Answers a request. An error means that the rank broke the protocol.
    pub fn handle(&mut self, rank: usize, request: &[u8]) -> Result<Action> {
        let request = Request::parse(request)?;
        let reply = match request.field("cmd")? {
            "init" => {
                self.has_clients = true;
                let rc = if request.field("pmi_version")? == "1" { 0 } else { -1 };
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={rc}")
            }
            "get_maxes" => {
                format!("cmd=maxes kvsname_max=256 keylen_max={KEY_BYTES_MAX} vallen_max=1024")
            }
            "get_appnum" => "cmd=appnum appnum=0".to_owned(),
            "get_universe_size" => format!("cmd=universe_size size={}", self.ranks),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname={KVS_NAME}"),
            "put" => self.put(request.key()?, request.field("value")?)?,
            "get" => self.get(request.key()?),
            "finalize" => "cmd=finalize_ack".to_owned(),
            "barrier_in" => return self.enter_barrier(rank),
            "farside_survivor" => return Ok(Action::NoteSurvivor),
            "abort" => {
                let exit_code = request.field("exitcode").ok().and_then(|code| code.parse().ok());
                return Ok(Action::Abort { exit_code: exit_code.unwrap_or(1) });
            }
            other => bail!("`{other}` is not a PMI-1 command that this launcher serves"),
        };
        Ok(Action::Reply(reply))
    }

    fn put(&mut self, key: &str, value: &str) -> Result<String> {
        let keys = self.visible.len() + self.put_since_barrier.len();
        ensure!(
            keys < KEYS_PER_RANK_MAX * self.ranks,
            "the job may put only {KEYS_PER_RANK_MAX} keys for each rank"
        );
        self.put_since_barrier.insert(key.to_owned(), value.to_owned());
        Ok("cmd=put_result rc=0 msg=success".to_owned())
    }

    fn get(&self, key: &str) -> String {
        match self.visible.get(key) {
            Some(value) => format!("cmd=get_result rc=0 msg=success value={value}"),
            None => format!("cmd=get_result rc=-1 msg=key_{key}_not_found value=unknown"),
        }
    }

    fn enter_barrier(&mut self, rank: usize) -> Result<Action> {
        ensure!(self.in_barrier.insert(rank), "it entered a barrier that it was already in");
        if self.in_barrier.len() < self.ranks {
            return Ok(Action::Wait);
        }
        self.in_barrier.clear();
        self.visible.extend(self.put_since_barrier.drain());
        Ok(Action::ReplyToAll("cmd=barrier_out"))
    }
}

/// A line of space-separated `name=value` fields.
struct Request<'a>(&'a str);

impl<'a> Request<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let is_one_line = |line: &&[u8]| line.len() < REQUEST_BYTES_MAX && !line.contains(&b'\n');
        let line = bytes.strip_suffix(b"\n").filter(is_one_line);
        let line = line.with_context(|| {
            format!("a request must be one line of at most {REQUEST_BYTES_MAX} bytes, in one write")
        })?;
        str::from_utf8(line).map(Self).context("a request must be text")
    }

    fn field(&self, name: &str) -> Result<&'a str> {
        let value = self.0.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        value.with_context(|| format!("{:?} lacks the field `{name}`", self.0))
    }

    fn key(&self) -> Result<&'a str> {
        let (kvs_name, key) = (self.field("kvsname")?, self.field("key")?);
        ensure!(kvs_name == KVS_NAME, "{kvs_name:?} is not the name that get_my_kvsname gives");
        ensure!(key.len() <= KEY_BYTES_MAX, "the key {key:?} exceeds {KEY_BYTES_MAX} bytes");
        Ok(key)
    }
}
