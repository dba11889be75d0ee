//! Draws a correct programme: phases that all ranks go through, each with one kind of epoch.

use farside_simulator::Conditions;
use fastrand::Rng;

use super::checkers::locks::head_start_ticks;
use super::memory::{CELLS, MIXED_ELEMENTS, ROW_ELEMENTS, ROWS, SLOTS};
use super::script::{Access, Change, Misuse, Step, Way};
use farside::raw::{Assert, Element};
use farside::{Flavour, LockKind, Op};

pub(super) struct Programme {
    pub(super) conditions: Conditions,
    pub(super) setting: Setting,
    /// By rank.
    pub(super) scripts: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub(super) ranks: usize,
    /// Fewer than `ranks`, so that there is a network.
    pub(super) ranks_per_node: usize,
    pub(super) batches: bool,
    pub(super) flavour: Flavour,
    pub(super) cpu_atomics: bool,
    /// A bit for each rank that asks for pointers into its neighbours' memory.
    pub(super) pointer_holders: u8,
    /// The size of the last slot.
    pub(super) large_bytes: usize,
    /// Who dies, and how many ticks after its start.
    pub(super) death: Option<(usize, u64)>,
}

impl Programme {
    pub(super) fn draw(seed: u64) -> Self {
        let (conditions, mut random) = (Conditions::drawn(seed), Rng::with_seed(!seed).fork());
        let ranks = [2, 3, 3, 3, 3, 4, 4, 5][random.usize(..8)];
        let lifetime_ticks = random.u64(1..=200 * conditions.delay_ticks_max);
        let setting = Setting {
            ranks,
            ranks_per_node: random.usize(1..ranks),
            batches: random.u8(..3) > 0,
            flavour: [Flavour::Allocate, Flavour::Create, Flavour::Dynamic][random.usize(..3)],
            cpu_atomics: random.u8(..5) == 0,
            pointer_holders: random.u8(..) & random.u8(..),
            large_bytes: if random.u8(..5) == 0 { 8800 } else { 72 },
            death: (random.u8(..5) == 0).then_some((random.usize(..ranks), lifetime_ticks)),
        };
        let mut author = Author {
            setting,
            favourite: random.usize(..ranks),
            random,
            scripts: vec![Vec::new(); ranks],
            news: vec![vec![[0; 2]; ranks]; ranks],
            epochs: 0,
            is_passive: false,
        };
        for _ in 0..author.random.usize(2..=4) {
            match author.random.u8(..20) {
                0 if ranks > 2 => author.queue(head_start_ticks(&conditions) + 1),
                1 | 2 if setting.flavour == Flavour::Dynamic => author.reattachment(),
                ..7 => author.fences(),
                7..11 => author.post_and_start(),
                11..15 => author.lock_all(),
                15.. => author.locks(),
            }
        }
        author.all(Step::Barrier);
        Self { conditions, setting, scripts: author.scripts }
    }
}

struct Author {
    setting: Setting,
    random: Rng,
    /// The target of most accesses, so that they meet.
    favourite: usize,
    scripts: Vec<Vec<Step>>,
    /// By target and origin, the notifications and the signals so far.
    news: Vec<Vec<[u64; 2]>>,
    epochs: usize,
    is_passive: bool,
}

impl Author {
    fn everyone(&self) -> Vec<usize> {
        (0..self.setting.ranks).collect()
    }

    fn all(&mut self, step: Step) {
        self.scripts.iter_mut().for_each(|script| script.push(step.clone()));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn target(&mut self, targets: &[usize]) -> usize {
        let favours = targets.contains(&self.favourite) && self.random.bool();
        if favours { self.favourite } else { self.pick(targets) }
    }

    fn next_epoch(&mut self) {
        self.epochs += 1;
        self.all(Step::Epoch(self.epochs));
    }

    fn watch(&mut self) {
        for (script, news) in self.scripts.iter_mut().zip(&self.news) {
            script.push(Step::Watch(news.clone()));
        }
    }

    /// Has the ranks come to their opening call at different times, and one perhaps last of all.
    fn approach(&mut self, may_lag: bool) {
        self.is_passive = false;
        self.next_epoch();
        let laggard = self.random.usize(..2 * self.setting.ranks);
        for (rank, script) in self.scripts.iter_mut().enumerate() {
            script.push(Step::Seal);
            if self.random.u8(..4) == 0 {
                let target = self.random.usize(..self.setting.ranks);
                script.push(Step::Refused(target, Misuse::NoEpoch));
            }
            script.extend((may_lag && rank == laggard).then_some(Step::Lag));
            script.extend([Step::Pause(self.random.u64(..12)), Step::Unseal]);
        }
    }

    fn fences(&mut self) {
        let only_opens = self.random.u8(..3) > 0;
        self.approach(only_opens);
        self.all(Step::Fence(if only_opens { Assert::NO_PRECEDE } else { Assert::NONE }));
        for left in (0..self.random.usize(1..=2)).rev() {
            self.work_everywhere();
            self.all(Step::Fence(if left == 0 { Assert::NO_SUCCEED } else { Assert::NONE }));
            self.all(Step::Load);
            self.next_epoch();
        }
    }

    fn post_and_start(&mut self) {
        self.approach(true);
        let everyone = self.everyone();
        let mut some = |_| everyone.iter().copied().filter(|_| self.random.u8(..3) > 0).collect();
        let targets: Vec<Vec<usize>> = everyone.iter().map(&mut some).collect();
        for &rank in &everyone {
            let origins = everyone.iter().copied().filter(|&o| targets[o].contains(&rank));
            self.scripts[rank]
                .extend([Step::Post(origins.collect()), Step::Start(targets[rank].clone())]);
            self.work(rank, &targets[rank], 10);
        }
        if self.random.bool() {
            self.watch();
        }
        for rank in everyone {
            let wait = if self.random.u8(..4) == 0 { Step::Test } else { Step::Wait };
            self.scripts[rank].extend([Step::Complete, wait, Step::Load]);
        }
    }

    /// Barriers keep the locks of `phase` apart from the other phases' epochs.
    fn passively(&mut self, phase: impl FnOnce(&mut Self)) {
        self.is_passive = true;
        self.next_epoch();
        self.all(Step::Barrier);
        phase(self);
        self.watch();
        self.all(Step::Barrier);
        self.all(Step::Load);
    }

    fn lock_all(&mut self) {
        self.passively(|author| {
            let assert = author.pick(&[Assert::NONE, Assert::NO_CHECK]);
            author.all(Step::LockAll(assert));
            author.work_everywhere();
            author.all(Step::UnlockAll);
        });
    }

    fn locks(&mut self) {
        self.passively(|author| {
            for rank in author.everyone() {
                (0..author.random.usize(..=3)).for_each(|_| author.section(rank));
            }
        });
    }

    /// A writer holds one lock. A reader takes several, in any order.
    fn section(&mut self, rank: usize) {
        let everyone = self.everyone();
        let kind = self.pick(&[LockKind::Shared, LockKind::Exclusive]);
        let mut targets = vec![self.target(&everyone)];
        let takes_all = kind == LockKind::Shared && self.random.u8(..3) == 0;
        if takes_all {
            self.scripts[rank].push(Step::LockAll(Assert::NONE));
        } else {
            let second = self.pick(&everyone);
            targets.extend((kind == LockKind::Shared && second != targets[0]).then_some(second));
            self.scripts[rank].extend(targets.iter().map(|&target| Step::Lock(kind, target)));
            if !targets.contains(&second) {
                self.scripts[rank].push(Step::Refused(second, Misuse::NoEpoch));
            }
        }
        // Some sections have no flush, so that their release can join their frame.
        if self.random.u8(..3) > 0 {
            self.scripts[rank].push(Step::On(targets[0], Access::Guarded(kind)));
        }
        self.work(rank, if takes_all { &everyone } else { &targets }, 4);
        if takes_all {
            self.scripts[rank].push(Step::UnlockAll);
        } else {
            self.scripts[rank].extend(targets.into_iter().map(Step::Unlock));
        }
    }

    /// Writers line up behind one holder, so far apart that their order is certain.
    fn queue(&mut self, gap_ticks: u64) {
        self.passively(|author| {
            let (mut line, target) = (author.everyone(), author.favourite);
            author.random.shuffle(&mut line);
            let lock = Step::Lock(LockKind::Exclusive, target);
            author.scripts[line[0]].push(lock.clone());
            author.all(Step::Barrier);
            author.scripts[line[0]].push(Step::Pause(gap_ticks * (line.len() as u64 - 1)));
            for (place, &rank) in (0..).zip(&line[1..]) {
                author.scripts[rank].extend([Step::Pause(gap_ticks * place), lock.clone()]);
            }
            author.all(Step::On(target, Access::Guarded(LockKind::Exclusive)));
            author.all(Step::Unlock(target));
        });
    }

    fn reattachment(&mut self) {
        self.passively(|author| {
            author.watch();
            let stale = Step::Refused(author.favourite, Misuse::Detached);
            let attempt = [Step::LockAll(Assert::NO_CHECK), stale, Step::UnlockAll];
            let before = [Step::Detach, Step::Barrier].into_iter();
            before.chain(attempt).chain([Step::Barrier, Step::Attach]).for_each(|s| author.all(s));
        });
    }

    fn work_everywhere(&mut self) {
        let everyone = self.everyone();
        everyone.iter().for_each(|&rank| self.work(rank, &everyone, 10));
        if self.random.bool() {
            self.watch();
        }
    }

    fn work(&mut self, rank: usize, targets: &[usize], steps_max: usize) {
        if targets.is_empty() {
            return;
        }
        // Staying with one target makes chains of steps that depend on each other's order.
        let mut target = self.target(targets);
        // A dynamic window's late target refuses only later.
        let knows_bounds = self.is_passive || self.setting.flavour != Flavour::Dynamic;
        for _ in 0..self.random.usize(..=steps_max) {
            if self.random.u8(..3) == 0 {
                target = self.target(targets);
            }
            let step = match self.random.u8(..40) {
                0 => Step::FlushAll,
                1 => Step::FlushLocalAll,
                2 => Step::OrderAll,
                3 if knows_bounds && self.random.bool() => {
                    Step::Refused(target, Misuse::PastTheEnd)
                }
                3 => Step::Refused(self.setting.ranks, Misuse::NoSuchRank),
                4..6 => Step::Pause(self.random.u64(1..8)),
                6 => Step::Compute,
                _ => Step::On(target, self.access(rank, target)),
            };
            self.scripts[rank].push(step);
        }
    }

    fn access(&mut self, origin: usize, target: usize) -> Access {
        let ops = [Op::Sum, Op::Sum, Op::Replace, Op::BitXor, Op::Max, Op::NoOp].map(Change::Op);
        let change = if self.random.u8(..6) == 0 { Change::CompareSwap } else { self.pick(&ops) };
        let (slot, row) = (self.random.usize(..SLOTS), self.random.usize(..=ROWS.len()));
        // The adapter's row twice as often.
        let row = row % ROWS.len();
        let may_skip_fetch = ![Change::CompareSwap, Change::Op(Op::NoOp)].contains(&change);
        let fetches = !may_skip_fetch || self.random.bool();
        let count = if change == Change::CompareSwap { 1 } else { self.random.usize(1..=2) };
        match self.random.u8(..32) {
            ..11 => Access::Write(slot, self.way(origin, target, slot)),
            11..13 => Access::Get(slot),
            13..17 => {
                let first = self.random.usize(..=MIXED_ELEMENTS - count);
                Access::Row { row, first, count, change, fetches: true }
            }
            17..20 => {
                let first = self.random.usize(MIXED_ELEMENTS..=ROW_ELEMENTS - count);
                Access::Row { row, first, count, change: Change::Op(Op::Sum), fetches }
            }
            20..25 => Access::Cell { cell: row % CELLS.len(), change, fetches },
            25..27 => Access::Flush,
            27 => Access::FlushLocal,
            28 => Access::Request,
            29.. => Access::Order,
        }
    }

    fn way(&mut self, origin: usize, target: usize, slot: usize) -> Way {
        let [notifications, signals] = &mut self.news[target][origin];
        if self.random.u8(..4) == 0 {
            *signals += 1;
            return Way::PutSignal { adds: self.random.bool() };
        }
        let notifies = self.random.u8(..3) == 0;
        *notifications += u64::from(notifies);
        if self.random.u8(..3) > 0 {
            return Way::Put { notifies };
        }
        // On an adapter each 64-bit element is a message.
        let element = if slot < 2 && self.random.bool() { Element::U64 } else { Element::U32 };
        Way::Accumulate { element, op: self.pick(&[Op::Replace, Op::Sum]), notifies }
    }
}
