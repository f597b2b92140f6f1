//! What a worker does for each kind of step.

use std::time::Duration;

use parking_lot::MutexGuard;

use super::{Shared, Worker, label_index};
use crate::device::{Error, Observer, Operation, Result, TimedStream, multiply_add_on_this_core};
use crate::model::{Doing, Effort, MILLISECOND, Metric, Nanos, Span, seconds, thread_cpu_time};
use crate::workload::cpu;
use crate::workload::experiments::Place;
use crate::workload::plan::Step;
use crate::workload::tally::{Label, Tally};

/// The longest that a sleep goes without a look at the stop flag and the device.
const LONGEST_NAP: Nanos = 20 * MILLISECOND;
/// A `measure` step keeps the best of this many passes.
const MEASURING_PASSES: usize = 4;
/// Between looks at the stop flag: about a millisecond.
const FLOPS_AT_ONCE: u64 = 1 << 26;

impl Worker<'_> {
    fn check_stop(&self) -> Result<()> {
        if self.shared.stop.is_requested() { Err(Error::Stopped) } else { Ok(()) }
    }

    pub(super) fn steps(&mut self, steps: &[Step]) -> Result<()> {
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
                let shared = self.shared;
                let take = |_: &Self| {
                    (shared.locks[lock].lock(), shared.ranks.as_ref().map(|ranks| ranks.lock(lock)).transpose())
                };
                let (guard, of_node) = self.waiting("lock_wait_s", take);
                let result = of_node
                    .map_err(|why| Error::Failed(format!("cannot take the node's lock: {why}")))
                    .and_then(|_held| self.steps(steps));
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
                let call = Span::new(start, self.shared.clock.now());
                self.tally.count(self.tally.device, Metric::SyncTime, call.length());
                self.tally.call(Doing::Sync, call);
            }
            Step::Allocate(slot, bytes) => {
                self.buffers[slot] = self.on_stream(|stream, tally| stream.allocate(bytes, tally))?
            }
            Step::Free(slot) => {
                let (buffer, start) = (self.buffers[slot], self.shared.clock.now());
                self.on_stream(|stream, tally| stream.free(buffer, tally))?;
                if buffer.source == crate::device::Source::Raw {
                    self.tally.call(Doing::Allocation, Span::new(start, self.shared.clock.now()));
                }
            }
            Step::Upload(slot, memory) => self.copy(step, Operation::Upload(self.buffers[slot], memory), slot)?,
            Step::Download(slot, memory) => self.copy(step, Operation::Download(self.buffers[slot], memory), slot)?,
            Step::Memset(slot) => {
                self.tally.trial.work.bytes += self.buffers[slot].bytes as f64;
                self.launch(step, Operation::Memset(self.buffers[slot]), self.buffers[slot].bytes)?;
            }
            Step::Launch(call) => {
                self.seed = self.seed.wrapping_add(1);
                self.tally.trial.work.add(self.calls[call].work);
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

    pub(super) fn synchronise(&mut self) -> Result<()> {
        self.stream.as_mut().map_or(Ok(()), |stream| stream.synchronise(&mut self.tally))
    }

    fn on_stream<T>(&mut self, act: impl FnOnce(&mut TimedStream<Tally>, &mut Tally) -> Result<T>) -> Result<T> {
        act(self.stream.as_mut().expect("a group that has buffers has a device"), &mut self.tally)
    }
}
