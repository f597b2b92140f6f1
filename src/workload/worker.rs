//! One thread of a group, doing its steps.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::cpu;
use super::experiments::Place;
use super::fitting::{Fitted, Units};
use super::gates::{Barrier, Stop};
use super::plan::{Group, Phase, Plan, Step, Trials};
use super::rounds::Rounds;
use super::runner::Site;
use super::tally::{Label, Tally};
use crate::device::{Buffer, Error, Observer, Operation, Result, TimedStream, multiply_add_on_this_core};
use crate::model::{
    Clock, Effort, Ending, Figures, MILLISECOND, MarkKind, Metric, Nanos, Span, Stream, Work, seconds, thread_cpu_time,
};

/// The longest that a sleep goes without a look at the stop flag and the device.
const LONGEST_NAP: Nanos = 20 * MILLISECOND;
/// A `measure` step keeps the best of this many passes.
const MEASURING_PASSES: usize = 4;
/// Between looks at the stop flag: about a millisecond.
const FLOPS_AT_ONCE: u64 = 1 << 26;
const TRANSFERS: [(&str, Work); 3] =
    [("copy to device", Work::Copy), ("copy to host", Work::Copy), ("memset", Work::Memset)];

/// What the workers of one plan share.
pub struct Shared<'a> {
    pub plan: &'a Plan,
    /// The named locks, and one more for experiments.
    pub locks: Vec<Mutex<()>>,
    pub rounds: Rounds,
    pub facts: Mutex<Figures>,
    pub ending: Mutex<Ending>,
    pub stop: &'a Stop,
    pub clock: Clock,
}

pub struct Worker<'a> {
    shared: &'a Shared<'a>,
    group: &'a Group,
    barrier: &'a Barrier,
    /// Within its group. Only the first marks phases and states facts.
    number: usize,
    pub tally: Tally,
    stream: Option<TimedStream<Tally>>,
    calls: Vec<Fitted<'a>>,
    /// For each transfer and then each call: how it is recorded in a trial, and in a warm-up.
    labels: Vec<[Label; 2]>,
    is_warming_up: bool,
    buffers: Vec<Buffer>,
    host_memory: Vec<u64>,
    seed: u32,
    /// When this worker last passed its group's barrier.
    passed_barrier_at: Option<Nanos>,
}

fn label_index(step: &Step) -> Option<usize> {
    match *step {
        Step::Upload(..) => Some(0),
        Step::Download(..) => Some(1),
        Step::Memset(_) => Some(2),
        Step::Launch(call) => Some(TRANSFERS.len() + call),
        _ => None,
    }
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared<'a>, group: &'a Group, barrier: &'a Barrier, number: usize, tally: Tally) -> Self {
        let buffers = vec![Buffer::default(); group.needs.buffers];
        let (stream, calls, labels, is_warming_up, host_memory, seed, passed_barrier_at) = Default::default();
        Self {
            shared,
            group,
            barrier,
            number,
            tally,
            stream,
            calls,
            labels,
            is_warming_up,
            buffers,
            host_memory,
            seed,
            passed_barrier_at,
        }
    }

    pub fn run(&mut self, site: Option<&Arc<Site>>) -> Result<()> {
        let result =
            site.map_or(Ok(()), |site| self.open(site)).and_then(|()| self.prepare()).and_then(|()| self.trials());
        self.shared.rounds.barrier.leave();
        self.barrier.leave();
        if let Some(stream) = &mut self.stream {
            // What had finished by the time of a stop or failure still counts.
            let _ = stream.collect_finished(&mut self.tally);
        }
        result
    }

    fn open(&mut self, site: &Site) -> Result<()> {
        let (name, clock, calls) = (self.tally.trial.worker.clone(), self.shared.clock, &self.group.needs.calls);
        let units = Units::of(&site.device, self.group.units)?;
        self.calls = calls.iter().map(|call| units.fit(call)).collect::<Result<_>>()?;
        if let Some(last) = self.calls.last().filter(|_| self.number == 0) {
            self.shared.facts.lock().extend(last.facts.clone());
        }
        let mut stream = TimedStream::new(units.device.stream(&name, clock)?, site.pool(), clock);
        let (readings, steps) = (&mut self.tally.report.readings, self.group.steps());
        (self.tally.device, self.tally.stream) = (site.id, site.stream_id(Stream { device: site.id, name }, readings));
        let kernels =
            calls.iter().zip(&self.calls).map(|(call, fitted)| ((call.code.name(), Work::Kernel), fitted.tail_idle));
        let labels =
            |(index, ((name, work), tail_idle))| match steps.iter().any(|step| label_index(step) == Some(index)) {
                true => [false, true].map(|warm_up| Label {
                    kernel: site.kernel_id(name, work, warm_up, readings),
                    bytes: 0,
                    tail_idle,
                }),
                false => Default::default(),
            };
        self.labels =
            TRANSFERS.map(|transfer| (transfer, 0.0)).into_iter().chain(kernels).enumerate().map(labels).collect();
        let built_in = self.calls.iter().zip(&self.labels[TRANSFERS.len()..]);
        let mut warm_ups: Vec<_> =
            built_in.filter_map(|(call, labels)| Some((call.built_in(&self.buffers, 1)?, labels[1]))).collect();
        let mut seen = std::collections::HashSet::new();
        warm_ups.retain(|(launch, _)| seen.insert((launch.kernel, launch.shape.group_size)));
        self.tally.launched += warm_ups.len() as u64;
        let result = stream.warm_up(warm_ups, &mut self.tally);
        self.stream = Some(stream);
        result
    }

    fn prepare(&mut self) -> Result<()> {
        let bytes = self.group.needs.host_bytes;
        self.host_memory =
            bytemuck::allocation::try_zeroed_vec((bytes / 8) as usize).map_err(|()| Error::OutOfMemory(bytes))?;
        self.steps(&self.group.setup)?;
        self.is_warming_up = true;
        (0..self.shared.plan.warm_up).try_for_each(|_| self.phases())?;
        self.is_warming_up = false;
        self.synchronise()?;
        self.tally.take_trial();
        self.shared.rounds.barrier.wait();
        Ok(())
    }

    fn trials(&mut self) -> Result<()> {
        let Shared { plan, clock, rounds, .. } = self.shared;
        for round in 0.. {
            let start = clock.now();
            self.phases()?;
            let end = clock.now();
            self.tally.end_trial(Span::new(start, end));
            let ending = match plan.trials {
                Trials::UntilSettled(limit) => {
                    self.synchronise().map(|()| rounds.end(round, self.tally.last_trial, limit))?
                }
                Trials::Count(count) if round + 1 == count as usize => {
                    self.synchronise().map(|()| Some(Ending::Counted))?
                }
                Trials::Count(_) if plan.overlap_trials => None,
                Trials::Count(_) => self.synchronise().map(|()| None)?,
            };
            self.tally.send_if_due(end);
            if let Some(ending) = ending {
                *self.shared.ending.lock() = ending;
                break;
            }
        }
        Ok(())
    }

    fn phases(&mut self) -> Result<()> {
        self.group.phases.iter().try_for_each(|phase| self.phase(phase))
    }

    fn phase(&mut self, phase: &Phase) -> Result<()> {
        let start = self.shared.clock.now();
        if let (Some(name), true) = (&phase.name, self.number == 0) {
            self.tally.report.readings.mark(start, MarkKind::Phase, format!("{}: {name}", self.group.name));
        }
        self.passed_barrier_at = None;
        self.steps(&phase.steps)?;
        let Some(duration) = phase.duration else { return Ok(()) };
        // Workers that share a barrier must all stop after the same round, so they go by its times.
        let end = self.passed_barrier_at.unwrap_or(start) + duration;
        loop {
            let now = self.shared.clock.now();
            self.tally.send_if_due(now);
            if self.passed_barrier_at.unwrap_or(now) >= end {
                return Ok(());
            }
            self.steps(&phase.steps)?;
        }
    }

    fn check_stop(&self) -> Result<()> {
        if self.shared.stop.is_requested() { Err(Error::Stopped) } else { Ok(()) }
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.check_stop().and_then(|()| self.step(step)))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match *step {
            Step::CpuTime(time) => {
                let end = thread_cpu_time() + time;
                while thread_cpu_time() < end {
                    self.compute(cpu::BATCH)?;
                }
            }
            Step::CpuOperations(operations) => {
                (0..operations)
                    .step_by(cpu::BATCH as usize)
                    .try_for_each(|done| self.compute((operations - done).min(cpu::BATCH)))?;
            }
            Step::CpuFlops(flops) => {
                for done in (0..flops).step_by(FLOPS_AT_ONCE as usize) {
                    self.tally.trial.work.flops += multiply_add_on_this_core((flops - done).min(FLOPS_AT_ONCE) as f64);
                    self.look_around()?;
                }
            }
            Step::Measure(ref name, ref steps) => self.measure(name, steps)?,
            Step::Experiment(ref experiment) => {
                let &Shared { ref locks, stop, clock, .. } = self.shared;
                let place = Place {
                    number: self.number,
                    workers: self.group.workers,
                    barrier: self.barrier,
                    lock: &locks[locks.len() - 1],
                    stop,
                    clock,
                };
                let figures = experiment.run(&place).map_err(|error| Error::Failed(error.to_string()))?;
                self.check_stop()?;
                figures
                    .into_iter()
                    .for_each(|(name, value)| drop(self.tally.trial.figures.insert(name.to_owned(), value.into())));
            }
            Step::Memory(bytes) => {
                self.tally.trial.work.bytes += 2.0 * bytes as f64;
                let stretches = self.host_memory[..(bytes / 8) as usize].chunks_mut(cpu::STRETCH / 8);
                stretches.take_while(|_| !self.shared.stop.is_requested()).for_each(cpu::touch);
            }
            Step::Sleep(time) => {
                let end = self.shared.clock.now() + time;
                while let Some(left @ 1..) = end.checked_sub(self.shared.clock.now()) {
                    std::thread::sleep(Duration::from_nanos(left.min(LONGEST_NAP)));
                    self.look_around()?;
                }
            }
            Step::Lock(lock, ref steps) => {
                let guard = self.waiting("lock_wait_s", |worker| worker.shared.locks[lock].lock());
                let result = self.steps(steps);
                // Handed to the longest waiter, so that workers take turns.
                MutexGuard::unlock_fair(guard);
                result?;
            }
            Step::Barrier => {
                self.passed_barrier_at = Some(self.waiting("barrier_wait_s", |worker| worker.barrier.wait()))
            }
            Step::Repeat(times, ref steps) => (0..times).try_for_each(|_| self.steps(steps))?,
            Step::Swap(a, b) => self.buffers.swap(a, b),
            Step::Sync => {
                let start = self.shared.clock.now();
                self.synchronise()?;
                self.tally.count(self.tally.device, Metric::Syncs, 1);
                self.tally.count(self.tally.device, Metric::SyncTime, self.shared.clock.now() - start);
            }
            Step::Allocate(slot, bytes) => {
                self.buffers[slot] = self.on_stream(|stream, tally| stream.allocate(bytes, tally))?
            }
            Step::Free(slot) => {
                let buffer = self.buffers[slot];
                self.on_stream(|stream, tally| stream.free(buffer, tally))?;
            }
            Step::Upload(slot, memory) => self.copy(step, Operation::Upload(self.buffers[slot], memory), slot)?,
            Step::Download(slot, memory) => self.copy(step, Operation::Download(self.buffers[slot], memory), slot)?,
            Step::Memset(slot) => {
                self.tally.trial.work.bytes += self.buffers[slot].bytes as f64;
                self.launch(step, Operation::Memset(self.buffers[slot]), self.buffers[slot].bytes)?;
            }
            Step::Launch(call) => {
                self.seed = self.seed.wrapping_add(1);
                self.tally.trial.work.add(self.calls[call].work, 1.0);
                self.launch(step, self.calls[call].operation(&self.buffers, self.seed), 0)?;
            }
        }
        Ok(())
    }

    fn waiting<T>(&mut self, figure: &str, wait: impl FnOnce(&Self) -> T) -> T {
        let (start, result) = (self.shared.clock.now(), wait(self));
        self.tally.figure(figure, seconds(self.shared.clock.now() - start));
        result
    }

    fn measure(&mut self, name: &str, steps: &[Step]) -> Result<()> {
        let (before, mut best) = (self.tally.trial.work, Nanos::MAX);
        self.synchronise()?;
        for _ in 0..MEASURING_PASSES {
            self.tally.trial.work = Effort::default();
            let start = self.shared.clock.now();
            self.steps(steps).and_then(|()| self.synchronise())?;
            best = best.min(self.shared.clock.now() - start);
        }
        let rates = std::mem::replace(&mut self.tally.trial.work, before).rates(best).filter(|_| self.number == 0);
        self.shared.facts.lock().extend(rates.map(|(rate, value)| (format!("{name}_{rate}"), value.into())));
        Ok(())
    }

    fn copy(&mut self, step: &Step, operation: Operation, slot: usize) -> Result<()> {
        self.tally.trial.work.copied += self.buffers[slot].bytes as f64;
        self.launch(step, operation, self.buffers[slot].bytes)
    }

    fn compute(&mut self, operations: u64) -> Result<()> {
        cpu::compute(operations);
        self.look_around()
    }

    /// Keeps the recording current, and notices a stop, during steps that do not use the device.
    fn look_around(&mut self) -> Result<()> {
        if let Some(stream) = self.stream.as_mut().filter(|stream| stream.in_flight() > 0) {
            stream.collect_finished(&mut self.tally)?;
        }
        if self.tally.keep_waiting() { Ok(()) } else { Err(Error::Stopped) }
    }

    fn launch(&mut self, step: &Step, operation: Operation, bytes: u64) -> Result<()> {
        let label = Label {
            bytes,
            ..label_index(step).map_or_else(Label::default, |index| self.labels[index][usize::from(self.is_warming_up)])
        };
        self.tally.launched += 1;
        self.on_stream(|stream, tally| stream.launch(operation, label, tally))
    }

    fn synchronise(&mut self) -> Result<()> {
        self.stream.as_mut().map_or(Ok(()), |stream| stream.synchronise(&mut self.tally))
    }

    fn on_stream<T>(&mut self, act: impl FnOnce(&mut TimedStream<Tally>, &mut Tally) -> Result<T>) -> Result<T> {
        act(self.stream.as_mut().expect("a group that has buffers has a device"), &mut self.tally)
    }
}
