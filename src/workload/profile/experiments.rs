//! Reads the steps that stand for a whole experiment.

use super::Result;
use super::item::{Item, Table};
use super::launches::{indexable, usual};
use super::steps::{ELEMENT_BYTES, MOST_REPEATS, StepReader, host_memory, releases};
use crate::device::Kernel;
use crate::model::{MILLISECOND, Nanos, SECOND};
use crate::workload::experiments::{CallTree, Chunks, Experiment, Fault, Policy, Server, Serving, Tasks, Turns};
use crate::workload::plan::{Call, Grid, Step};

const MOST_THREADS: u64 = 1024;

/// A time that is spent without a look at the stop flag.
fn short(item: &Item) -> Result<Nanos> {
    Some(item.duration()?).filter(|&time| time <= SECOND).ok_or_else(|| item.fault("this time may be at most 1 s"))
}

impl StepReader<'_> {
    /// A whole simulation of point vortices, as the plainer steps that it is made of.
    pub(super) fn vortex(&mut self, table: &Table) -> Result<Vec<Step>> {
        let is_fused = table
            .optional("form")?
            .map_or(Ok(true), |form| form.choice("form", &[("fused", true), ("expanded", false)]))?;
        let (size, scale) = (table.required("n")?, table.optional("dt")?.map_or(Ok(0.1), Item::number)? as f32);
        let largest = if is_fused { Kernel::VortexFused } else { Kernel::VortexQuotients };
        let n = indexable(largest, size.count(1..=Kernel::MOST_ELEMENTS)?, size)?;
        let (points, square) = (u64::from(n), if is_fused { None } else { Some(largest.sizes(n).out) });
        let arrays = [
            ("c", Some(points)),
            ("z", Some(2 * points)),
            ("next z", Some(2 * points)),
            ("differences", square),
            ("quotients", square),
        ];
        let (mut steps, mut slots) = (Vec::new(), Vec::new());
        for (name, elements) in arrays.into_iter().filter_map(|(name, elements)| Some((name, elements?))) {
            slots.push(self.bind(&format!("the vortex's {name}"), elements * ELEMENT_BYTES, size, &mut steps)?);
        }
        let (c, z, next) = (slots[0], slots[1], slots[2]);
        steps.push(self.launch(usual(Kernel::RandomNormal, z, [z; 2], 2 * n, 1.0)));
        steps.push(self.launch(usual(Kernel::RandomNormal, c, [c; 2], n, 0.01)));
        let mut launch = |kernel, out, inputs| self.launch(usual(kernel, out, inputs, n, scale));
        let mut one_step = match slots[3..] {
            [differences, quotients] => vec![
                launch(Kernel::VortexDifferences, differences, [z, z]),
                launch(Kernel::VortexQuotients, quotients, [differences, c]),
                launch(Kernel::VortexSum, next, [z, quotients]),
            ],
            _ => vec![launch(Kernel::VortexFused, next, [z, c])],
        };
        one_step.push(Step::Swap(z, next));
        steps.push(Step::Repeat(table.required("steps")?.count(1..=MOST_REPEATS)?, one_step));
        let release = releases(table)?;
        steps.extend(slots.into_iter().filter_map(|slot| self.unbind(slot, release)));
        Ok(steps)
    }

    /// Copy in, compute and copy out, with a lock around none, some or all of it.
    pub(super) fn round_trip(&mut self, table: &Table) -> Result<Vec<Step>> {
        self.outside_lock(table, "a round trip")?;
        let (named, memory) = (table.required("buffer")?, host_memory(table)?);
        let ((slot, bytes), lock) = (self.buffer(named)?, self.lock_named("the bus"));
        if bytes < Kernel::MultiplyAdd.sizes(1).out * ELEMENT_BYTES {
            return Err(named.fault("a round trip needs a buffer of at least 16 KiB"));
        }
        let rounds = table.required("rounds")?.count(1..=Kernel::MOST_ELEMENTS)? as u32;
        let compute =
            self.launch(Call { grid: Grid::Waves(1.0, 0), ..usual(Kernel::MultiplyAdd, slot, [slot; 2], rounds, 1.0) });
        let (up, down) = (Step::Upload(slot, memory), Step::Download(slot, memory));
        let alone = |steps: &[&Step]| Step::Lock(lock, steps.iter().copied().cloned().chain([Step::Sync]).collect());
        let ways = [
            ("none", &[up.clone(), compute.clone(), down.clone(), Step::Sync][..]),
            ("transfers", &[alone(&[&up]), compute.clone(), Step::Sync, alone(&[&down])]),
            ("all", &[alone(&[&up, &compute, &down])]),
        ];
        table.optional("exclusion")?.map_or(Ok(ways[0].1), |item| item.choice("exclusion", &ways)).map(<[_]>::to_vec)
    }

    pub(super) fn chunks(&mut self, table: &Table) -> Result<Vec<Step>> {
        self.outside_lock(table, "`chunks`")?;
        let faults = [
            ("none", Fault::None),
            ("straggler", Fault::Straggler),
            ("lock", Fault::Lock),
            ("sleep", Fault::Sleep),
            ("affinity", Fault::Affinity),
            ("exit", Fault::Exit),
        ];
        let time = table.required("chunks")?.count(1..=1_000_000_000)? * short(table.required("time")?)?;
        Ok(vec![Step::Experiment(Experiment::Chunks(Chunks {
            time,
            fault: table.required("fault")?.choice("fault", &faults)?,
        }))])
    }

    pub(super) fn call_tree(&mut self, table: &Table) -> Result<Vec<Step>> {
        let (time, has_second_caller) = (table.required("time")?.duration()?, table.required("second_caller")?.flag()?);
        Ok(vec![Step::Experiment(Experiment::CallTree(CallTree { time, has_second_caller }))])
    }

    pub(super) fn turns(&mut self, table: &Table) -> Result<Vec<Step>> {
        let (quantum, at_least) = (table.required("quantum")?, |time: Nanos| time.max(MILLISECOND / 1000));
        Ok(vec![Step::Experiment(Experiment::Turns(Turns {
            tasks: table.required("tasks")?.count(0..=MOST_THREADS)? as usize,
            work: at_least(short(table.required("work")?)?),
            wait: short(table.required("wait")?)?,
            quantum: if quantum.is("system") { None } else { Some(at_least(short(quantum)?)) },
            switch_cost: short(table.required("switch_cost")?)?,
            time: table.required("time")?.duration()?,
        }))])
    }

    pub(super) fn tasks(&mut self, table: &Table) -> Result<Vec<Step>> {
        let policies = [
            ("in-order", Policy::InOrder),
            ("shuffled", Policy::Shuffled),
            ("interleaved", Policy::Interleaved),
            ("admit", Policy::Admit),
        ];
        let tasks = Tasks {
            count: table.required("tasks")?.count(1..=10_000)? as usize,
            threads: table.required("threads")?.count(1..=MOST_THREADS)? as usize,
            budget: table.required("budget")?.bytes(1 << 20)?,
            policy: table.required("policy")?.choice("policy", &policies)?,
        };
        self.needs.experiment_bytes = self.needs.experiment_bytes.max(tasks.most_bytes());
        Ok(vec![Step::Experiment(Experiment::Tasks(tasks))])
    }

    pub(super) fn server(&mut self, table: &Table) -> Result<Vec<Step>> {
        let threads = table.required("threads")?;
        let serving = match threads.number() {
            Ok(_) => Serving::Pool(threads.count(1..=MOST_THREADS)? as usize),
            Err(_) => threads.choice(
                "way to serve",
                &[("per-connection", Serving::PerConnection), ("event-loop", Serving::EventLoop)],
            )?,
        };
        Ok(vec![Step::Experiment(Experiment::Server(Server {
            clients: table.required("clients")?.count(1..=MOST_THREADS)? as usize,
            serving,
            work: short(table.required("work")?)?,
            wait: short(table.required("wait")?)?,
            time: table.required("time")?.duration()?,
        }))])
    }
}
