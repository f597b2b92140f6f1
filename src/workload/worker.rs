//! One thread of a group, doing its steps.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::cpu;
use super::gates::{Barrier, Stop};
use super::plan::{Group, Phase, Plan, Step};
use super::runner::Site;
use super::tally::{Label, Tally};
use crate::device::{Buffer, Error, Kernel, Launch, Observer, Operation, Result, TimedStream};
use crate::model::{Clock, MILLISECOND, MarkKind, Metric, Nanos, Span, Stream, Work, thread_cpu_time};

/// The longest that a sleep goes without a look at the stop flag and the device.
const LONGEST_NAP: Nanos = 20 * MILLISECOND;

/// What the workers of one plan share.
pub struct Shared<'a> {
    pub plan: &'a Plan,
    pub locks: Vec<Mutex<()>>,
    /// Holds the first trial until every worker is ready.
    pub ready: Barrier,
    pub stop: &'a Stop,
    pub clock: Clock,
}

pub struct Worker<'a> {
    shared: &'a Shared<'a>,
    group: &'a Group,
    barrier: &'a Barrier,
    /// Only a group's first worker marks its phases.
    is_first: bool,
    pub tally: Tally,
    stream: Option<TimedStream<Tally>>,
    /// The recording's id for each kernel, and then for upload, download and memset.
    labels: Vec<Label>,
    buffers: Vec<Buffer>,
    host_memory: Vec<u64>,
    seed: u32,
    /// When this worker last passed its group's barrier.
    passed_barrier_at: Option<Nanos>,
}

const TRANSFERS: [(&str, Work); 3] =
    [("copy to device", Work::Copy), ("copy to host", Work::Copy), ("memset", Work::Memset)];

fn label_index(step: &Step) -> Option<usize> {
    match *step {
        Step::Launch { kernel, .. } => Some(kernel as usize),
        Step::Upload(_) => Some(Kernel::ALL.len()),
        Step::Download(_) => Some(Kernel::ALL.len() + 1),
        Step::Memset(_) => Some(Kernel::ALL.len() + 2),
        _ => None,
    }
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared<'a>, group: &'a Group, barrier: &'a Barrier, is_first: bool, tally: Tally) -> Self {
        let buffers = vec![Buffer::default(); group.buffers];
        Self {
            shared,
            group,
            barrier,
            is_first,
            tally,
            stream: None,
            labels: Vec::new(),
            buffers,
            host_memory: Vec::new(),
            seed: 0,
            passed_barrier_at: None,
        }
    }

    pub fn run(&mut self, site: Option<&Arc<Site>>) -> Result<()> {
        let prepared = site.map_or(Ok(()), |site| self.open(site)).and_then(|()| self.prepare());
        if prepared.is_ok() {
            self.shared.ready.wait();
        } else {
            self.shared.ready.leave();
        }
        let result = prepared.and_then(|()| self.trials());
        self.barrier.leave();
        if let Some(stream) = &mut self.stream {
            // What had finished by the time of a stop or failure still counts.
            let _ = stream.collect_finished(&mut self.tally);
        }
        result
    }

    fn open(&mut self, site: &Site) -> Result<()> {
        let (name, clock) = (self.tally.trial.worker.clone(), self.shared.clock);
        let mut stream = TimedStream::new(site.device.stream(&name, clock)?, site.pool(), clock);
        (self.tally.device, self.tally.stream) =
            (site.id, site.stream_id(Stream { device: site.id, name }, &mut self.tally.report.readings));
        let mut label = |name: &str, work, warm_up| Label {
            kernel: site.kernel_id(name, work, warm_up, &mut self.tally.report.readings),
            bytes: 0,
        };
        let steps = self.group.steps();
        let is_used = |index: usize| steps.iter().any(|step| label_index(step) == Some(index));
        let names = Kernel::ALL.map(|kernel| (kernel.name(), Work::Kernel)).into_iter().chain(TRANSFERS).enumerate();
        self.labels = names
            .map(|(index, (name, work))| if is_used(index) { label(name, work, false) } else { Label::default() })
            .collect();
        let kernels = Kernel::ALL.into_iter().filter(|&kernel| is_used(kernel as usize));
        let warm_ups: Vec<_> = kernels.map(|kernel| (kernel, label(kernel.name(), Work::Kernel, true))).collect();
        self.tally.launched += warm_ups.len() as u64;
        let result = stream.warm_up(warm_ups, &mut self.tally);
        self.stream = Some(stream);
        result
    }

    fn prepare(&mut self) -> Result<()> {
        let words = (self.group.host_bytes / 8) as usize;
        self.host_memory =
            bytemuck::allocation::try_zeroed_vec(words).map_err(|()| Error::OutOfMemory(self.group.host_bytes))?;
        self.steps(&self.group.setup)?;
        self.synchronise()
    }

    fn trials(&mut self) -> Result<()> {
        let Shared { plan, clock, .. } = self.shared;
        for _ in 0..plan.trials {
            let start = clock.now();
            self.group.phases.iter().try_for_each(|phase| self.phase(phase))?;
            let end = clock.now();
            self.tally.end_trial(Span::new(start, end));
            self.tally.send_if_due(end);
            if !plan.overlap_trials {
                self.synchronise()?;
            }
        }
        self.synchronise()
    }

    fn phase(&mut self, phase: &Phase) -> Result<()> {
        let start = self.shared.clock.now();
        if let (Some(name), true) = (&phase.name, self.is_first) {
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
            Step::Memory(bytes) => {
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
                let guard = self.shared.locks[lock].lock();
                let result = self.steps(steps);
                // Handed to the longest waiter, so that workers take turns.
                MutexGuard::unlock_fair(guard);
                result?;
            }
            Step::Barrier => self.passed_barrier_at = Some(self.barrier.wait()),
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
            Step::Upload(slot) => self.launch(step, Operation::Upload(self.buffers[slot]), self.buffers[slot].bytes)?,
            Step::Download(slot) => {
                self.launch(step, Operation::Download(self.buffers[slot]), self.buffers[slot].bytes)?
            }
            Step::Memset(slot) => self.launch(step, Operation::Memset(self.buffers[slot]), self.buffers[slot].bytes)?,
            Step::Launch { kernel, out, inputs, n, scale } => {
                self.seed = self.seed.wrapping_add(1);
                self.tally.trial.flops += kernel.flops(n);
                let launch = Launch {
                    kernel,
                    out: self.buffers[out],
                    inputs: inputs.map(|slot| self.buffers[slot]),
                    n,
                    seed: self.seed,
                    scale,
                };
                self.launch(step, Operation::Kernel(launch), 0)?;
            }
        }
        Ok(())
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
        let label = Label { bytes, ..label_index(step).map_or_else(Label::default, |index| self.labels[index]) };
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
