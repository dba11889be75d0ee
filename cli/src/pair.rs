//! What `bench` and `check` share: they run as ranks, and start a pair if no launcher did.

use std::env;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Context, Result};
use farside::{Provider, World};

use crate::launch::{Binding, Job};
use crate::settings::{self, PROVIDER};

const TWO: NonZeroUsize = NonZeroUsize::new(2).unwrap();

#[derive(clap::Args)]
pub struct Pair {
    /// The provider: shm, verbs, efa, tcp, sockets or fabric:NAME [default: FARSIDE_PROVIDER]
    #[arg(long, value_name = "P")]
    provider: Option<Provider>,
}

impl Pair {
    /// Runs `work` if this process is a rank. Otherwise repeats the command line on two ranks.
    pub fn on_each_rank(
        self,
        binding: Binding,
        work: impl FnOnce(&World) -> Result<ExitCode>,
    ) -> Result<ExitCode> {
        if !World::has_launcher() {
            return self.start_pair(binding);
        }
        if let Some(provider) = self.provider {
            // SAFETY: the process has no other thread yet.
            unsafe { env::set_var(PROVIDER, provider.to_string()) };
        }
        let world = World::init()?;
        work(&world).with_context(|| format!("rank {}", world.rank()))
    }

    fn start_pair(self, binding: Binding) -> Result<ExitCode> {
        let provider = settings::provider(self.provider)?;
        // On one node the ranks would use shared memory, and leave the network untouched.
        let apart = provider.as_ref().is_some_and(|provider| *provider != Provider::Shm);
        let job = Job {
            program: env::current_exe().context("cannot find the farside program")?.into(),
            arguments: env::args_os().skip(1).collect(),
            ranks: TWO,
            provider,
            ranks_per_node: settings::ranks_per_node(None)?.or(apart.then_some(NonZeroUsize::MIN)),
            binding,
        };
        job.run()
    }
}
