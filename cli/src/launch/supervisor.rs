//! The launcher's event loop: answers requests, forwards signals, and ends a job that has failed.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::guard::Guard;
use super::orphans::Orphans;
use super::pmi::{Action, Server};
use super::rank::Rank;
use super::signals::{Event, Signals};

/// How long the other ranks have, after a failure, to report errors of their own.
const GRACE_BEFORE_TERM: Duration = Duration::from_secs(5);
/// Ranks that have joined no job will not hear of the failure.
const GRACE_IF_UNJOINED: Duration = Duration::from_secs(1);
const GRACE_BEFORE_KILL: Duration = Duration::from_secs(2);

pub struct Supervisor {
    ranks: Vec<Rank>,
    orphans: Orphans,
    signals: Signals,
    guard: Guard,
    pmi: Server,
    /// The ranks that have said that they fail only because the job has lost another.
    survivors: BTreeSet<usize>,
    /// The first of those to exit, with its status. It may do so before the cause has.
    first_consequence: Option<(u8, String)>,
    first_failure: Option<u8>,
    /// What the ranks that remain will be sent, and when.
    next_signal: Option<(Signal, Instant)>,
}

impl Supervisor {
    pub fn new(ranks: Vec<Rank>, orphans: Orphans, signals: Signals, guard: Guard) -> Self {
        let pmi = Server::new(ranks.len());
        let (survivors, first_consequence, first_failure, next_signal) = Default::default();
        Self {
            ranks,
            orphans,
            signals,
            guard,
            pmi,
            survivors,
            first_consequence,
            first_failure,
            next_signal,
        }
    }

    /// Returns the job's exit status once every rank has ended.
    pub fn run(mut self) -> Result<u8> {
        while !self.ranks.iter().all(Rank::has_ended) {
            if self.guard.has_died() {
                self.orphans.kill_all();
                return Ok(1);
            }
            for rank in self.wait().context("cannot wait for the ranks")? {
                self.serve(rank);
            }
            while let Some(event) = self.signals.next_event().context("cannot read signals")? {
                match event {
                    Event::Children { first } => self.reap(first)?,
                    Event::Forward(signal) => self.signal_all(signal),
                    Event::Typed(signal) => self.signal_other_groups(signal),
                }
            }
            self.fail_if_barrier_is_deserted();
            self.escalate();
        }
        self.report_consequence();
        if self.first_failure.is_some() || self.guard.has_died() {
            self.orphans.kill_all();
        }
        Ok(self.first_failure.unwrap_or(0))
    }

    /// Sleeps until there is something to do. Returns the ranks whose sockets need attention.
    fn wait(&self) -> Result<Vec<usize>> {
        let sockets =
            self.ranks.iter().enumerate().filter_map(|(n, rank)| Some((n, rank.socket()?)));
        let (numbers, mut descriptors): (Vec<_>, Vec<_>) = sockets
            .map(|(number, socket)| (number, PollFd::new(socket, PollFlags::POLLIN)))
            .unzip();
        descriptors.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));

        let timeout = match self.next_signal {
            Some((_, due)) => due.saturating_duration_since(Instant::now()).try_into()?,
            None => PollTimeout::NONE,
        };
        match poll(&mut descriptors, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = numbers.into_iter().zip(descriptors).filter(|(_, fd)| fd.any() != Some(false));
        Ok(ready.map(|(number, _)| number).collect())
    }

    fn serve(&mut self, rank: usize) {
        let Some(request) = self.ranks[rank].receive() else { return };
        match self.pmi.handle(rank, &request) {
            Ok(Action::Reply(reply)) => self.ranks[rank].send(&reply),
            Ok(Action::Wait) => {}
            Ok(Action::ReplyToAll(reply)) => self.ranks.iter_mut().for_each(|to| to.send(reply)),
            Ok(Action::NoteSurvivor) => _ = self.survivors.insert(rank),
            Ok(Action::Abort { exit_code }) => {
                self.ranks[rank].hang_up();
                // An aborted job never passes for a success.
                let status = (exit_code as u8).max(1);
                self.fail(rank, status, format_args!("aborted the job with code {exit_code}"));
            }
            Err(error) => {
                self.ranks[rank].hang_up();
                self.fail(rank, 1, format_args!("broke the PMI protocol: {error}"));
            }
        }
    }

    /// Reaps `first` before the others, which may have failed only because it did.
    fn reap(&mut self, first: Pid) -> Result<()> {
        let first = self.ranks.iter().position(|rank| rank.pid() == Some(first));
        for rank in first.into_iter().chain(0..self.ranks.len()) {
            let Some(exit) = self.ranks[rank].reap().context("cannot reap a rank")? else {
                continue;
            };
            // Its last words may have been an abort.
            self.serve(rank);
            if !exit.success() {
                let (status, what_happened) = describe(exit);
                self.fail(rank, status, what_happened);
            }
        }
        self.orphans.reap(|child| self.ranks.iter().any(|rank| rank.pid() == Some(child)));
        Ok(())
    }

    fn fail_if_barrier_is_deserted(&mut self) {
        let deserted = |&rank: &usize| self.ranks[rank].has_ended() && self.pmi.is_awaited(rank);
        if let Some(rank) = (0..self.ranks.len()).find(deserted) {
            let what_happened = "exited with status 0 while other ranks wait for it in a barrier; \
                                 every rank must join the job and stay to its end";
            self.fail(rank, 1, what_happened);
            // Those in the barrier would hear of it in no other way.
            let ranks = self.ranks.iter_mut().enumerate();
            ranks.filter(|&(n, _)| !self.pmi.is_awaited(n)).for_each(|(_, rank)| rank.hang_up());
        }
    }

    /// Reports the first failure and starts to end the job. Later ones are its consequences.
    fn fail(&mut self, rank: usize, status: u8, what_happened: impl Display) {
        if self.first_failure.is_some() {
            return;
        }
        let grace = if self.pmi.has_clients() { GRACE_BEFORE_TERM } else { GRACE_IF_UNJOINED };
        self.next_signal.get_or_insert((Signal::SIGTERM, Instant::now() + grace));
        let failure = (status, format!("rank {rank} {what_happened}"));
        if self.survivors.contains(&rank) {
            self.first_consequence.get_or_insert(failure);
        } else {
            self.report(failure);
        }
    }

    /// For when no rank has ended of itself, as after a cut of the network.
    fn report_consequence(&mut self) {
        if let Some(failure) = self.first_consequence.take_if(|_| self.first_failure.is_none()) {
            self.report(failure);
        }
    }

    fn report(&mut self, (status, message): (u8, String)) {
        crate::tell(message);
        self.first_failure = Some(status);
    }

    fn escalate(&mut self) {
        let now = Instant::now();
        let Some((signal, _)) = self.next_signal.take_if(|(_, due)| *due <= now) else { return };
        self.report_consequence();
        self.signal_all(signal);
        if signal == Signal::SIGTERM {
            self.next_signal = Some((Signal::SIGKILL, now + GRACE_BEFORE_KILL));
        }
    }

    fn signal_all(&self, signal: Signal) {
        self.ranks.iter().for_each(|rank| rank.signal(signal));
    }

    /// Spares the ranks that have the signal already: a second one can cut their clean-up short.
    fn signal_other_groups(&self, signal: Signal) {
        let missed = self.ranks.iter().filter(|rank| getpgid(rank.pid()) != Ok(getpgrp()));
        missed.for_each(|rank| rank.signal(signal));
    }
}

/// A failed rank's status as a shell reports it, and in words.
fn describe(exit: ExitStatus) -> (u8, String) {
    match exit.signal() {
        Some(number) => {
            let name = Signal::try_from(number).map_or("real-time", Signal::as_str);
            (128 + number as u8, format!("was killed by signal {number} ({name})"))
        }
        None => {
            let status = exit.code().unwrap_or(1) as u8;
            (status, format!("exited with status {status}"))
        }
    }
}
