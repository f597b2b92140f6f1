//! Threads that mostly wait share one core with a thread that never does.

use std::io;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Measured, Place, join, start};
use crate::model::{MILLISECOND, Nanos};
use crate::workload::cpu;

#[derive(Clone, Debug)]
pub struct Turns {
    /// Those that wait. There is one more, which only computes.
    pub tasks: usize,
    pub work: Nanos,
    pub wait: Nanos,
    /// Without one, the system's scheduler decides.
    pub quantum: Option<Nanos>,
    pub switch_cost: Nanos,
    pub time: Nanos,
}

/// The right to run, which goes round the threads.
struct Turn {
    holder: usize,
    ready_at: Vec<Nanos>,
    switch_began: Nanos,
}

impl Turns {
    /// The useful share of the core, if each task is ready again by its next turn.
    pub fn theory(&self) -> Option<f64> {
        let (quantum, tasks) = (self.quantum?, self.tasks as u64);
        let (slice, useful) = (quantum.min(self.work), tasks * quantum.min(self.work) + quantum);
        let cycle = useful + (tasks + 1) * self.switch_cost;
        (slice == quantum || self.wait + slice <= cycle).then_some(useful as f64 / cycle as f64)
    }

    pub(super) fn run(&self, place: &Place) -> Measured {
        let (core, began) = (cpu::allowed().pop(), place.clock.now());
        let is_over = &|| place.stop.is_requested() || place.clock.now() >= began + self.time;
        let turn = &Mutex::new(Turn { holder: 0, ready_at: vec![0; self.tasks + 1], switch_began: began });
        let calls = &(0..=self.tasks).map(|_| Condvar::new()).collect::<Vec<_>>();
        let thread = |number: usize| {
            cpu::pin_to(core.as_slice())?;
            io::Result::Ok(match self.quantum {
                Some(quantum) => self.take_turns(number, quantum, turn, calls, place, is_over),
                None => self.run_freely(number, is_over),
            })
        };
        let name = |number| if number == self.tasks { "cpu-bound".to_owned() } else { format!("io-bound-{number}") };
        let useful = std::thread::scope(|scope| {
            join((0..=self.tasks).map(|number| start(scope, name(number), move || thread(number))).collect())
        });
        let useful: Nanos = useful?.iter().sum();
        let share = ("useful_share", useful as f64 / (place.clock.now() - began) as f64);
        Ok([share].into_iter().chain(self.theory().map(|theory| ("theory_share", theory))).collect())
    }

    fn take_turns(
        &self,
        me: usize,
        quantum: Nanos,
        turn: &Mutex<Turn>,
        calls: &[Condvar],
        place: &Place,
        is_over: &dyn Fn() -> bool,
    ) -> Nanos {
        let (mut useful, mut left, mut turn) = (0, self.work, turn.lock());
        while !is_over() {
            if turn.holder != me {
                // The timeout ends the wait if the thread that has the turn could not start.
                calls[me].wait_for(&mut turn, Duration::from_secs(1));
                continue;
            }
            // The real switch is part of the cost that was asked for.
            while place.clock.now() < turn.switch_began + self.switch_cost {}
            let slice = if me == self.tasks { quantum } else { quantum.min(left) };
            useful += cpu::work_for(slice);
            let now = place.clock.now();
            if me < self.tasks {
                (left, turn.ready_at[me]) =
                    if slice == left { (self.work, now + self.wait) } else { (left - slice, now) };
            }
            let next =
                (me + 1..=me + calls.len()).map(|other| other % calls.len()).find(|&other| turn.ready_at[other] <= now);
            (turn.holder, turn.switch_began) = (next.unwrap_or(self.tasks), now);
            calls[turn.holder].notify_one();
        }
        for call in calls {
            call.notify_one();
        }
        useful
    }

    fn run_freely(&self, me: usize, is_over: &dyn Fn() -> bool) -> Nanos {
        let (work, wait) = if me == self.tasks { (MILLISECOND, 0) } else { (self.work, self.wait) };
        let once = || (cpu::work_for(work), std::thread::sleep(Duration::from_nanos(wait))).0;
        std::iter::from_fn(|| (!is_over()).then(once)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn theory_gives_the_textbook_shares() {
        let share = |quantum| {
            Turns { tasks: 10, work: 1000, wait: 10_000, quantum: Some(quantum), switch_cost: 100, time: 0 }.theory()
        };
        assert_eq!([1000, 10_000].map(|quantum| (share(quantum).unwrap() * 1000.0).round()), [909.0, 948.0]);
    }
}
