//! Reads steps, following each buffer so that no kernel can ever be given too small a one.

use std::path::Path;

use super::Result;
use super::item::{Item, Scope, Table};
use crate::device::HostMemory;
use crate::model::{text, units};
use crate::workload::plan::{Needs, Slot, Step};

const DEEPEST_NESTING: usize = 6;
pub(super) const MOST_REPEATS: u64 = 1_000_000_000_000_000;
pub(super) const ELEMENT_BYTES: u64 = 4;

type Read = fn(&mut StepReader, &Table) -> Result<Vec<Step>>;

/// Each kind of step, the keys that it takes beside `do`, and how it is read. A kernel checks its own keys.
const KINDS: &[(&str, (&[&str], Read))] = &[
    ("cpu", (&["time", "operations", "flops"], |_, table| cpu(table))),
    ("memory", (&["bytes"], |reader, table| reader.memory(table))),
    ("sleep", (&["time"], |_, table| Ok(vec![Step::Sleep(table.required("time")?.duration()?)]))),
    ("lock", (&["name", "steps"], |reader, table| reader.lock(table))),
    ("barrier", (&[], |reader, table| reader.outside_lock(table, "a barrier").map(|()| vec![Step::Barrier]))),
    ("repeat", (&["times", "steps"], |reader, table| reader.repeat(table))),
    ("alloc", (&["buffers", "shape", "bytes"], |reader, table| reader.allocate(table))),
    ("free", (&["buffers", "release"], |reader, table| reader.free(table))),
    (
        "upload",
        (&["buffer", "memory"], |reader, table| Ok(vec![Step::Upload(reader.slot(table)?, host_memory(table)?)])),
    ),
    (
        "download",
        (&["buffer", "memory"], |reader, table| Ok(vec![Step::Download(reader.slot(table)?, host_memory(table)?)])),
    ),
    ("memset", (&["buffer"], |reader, table| Ok(vec![Step::Memset(reader.slot(table)?)]))),
    ("kernel", (&[], |reader, table| reader.kernel(table.item))),
    ("measure", (&["name", "steps"], |reader, table| reader.measure(table))),
    ("round_trip", (&["buffer", "rounds", "exclusion", "memory"], |reader, table| reader.round_trip(table))),
    ("call_tree", (&["time", "second_caller"], |reader, table| reader.call_tree(table))),
    ("chunks", (&["chunks", "time", "fault"], |reader, table| reader.chunks(table))),
    ("turns", (&["tasks", "work", "wait", "quantum", "switch_cost", "time"], |reader, table| reader.turns(table))),
    ("tasks", (&["tasks", "threads", "budget", "policy"], |reader, table| reader.tasks(table))),
    ("serve", (&["clients", "threads", "work", "wait", "time"], |reader, table| reader.server(table))),
    ("vortex", (&["n", "steps", "dt", "form", "release"], |reader, table| reader.vortex(table))),
    ("sync", (&[], |_, _| Ok(vec![Step::Sync]))),
];

pub struct StepReader<'a> {
    pub(super) scope: &'a Scope,
    /// Where the profile is, and so the files that it names.
    pub(super) folder: &'a Path,
    locks: &'a mut Vec<String>,
    device_memory: Option<u64>,
    /// Each buffer's name, and its size while it is allocated.
    buffers: Vec<(String, Option<u64>)>,
    held: u64,
    pub needs: Needs,
    depth: usize,
    in_lock: bool,
    pub(super) is_second_pass: bool,
}

impl<'a> StepReader<'a> {
    pub fn new(scope: &'a Scope, folder: &'a Path, locks: &'a mut Vec<String>, device_memory: Option<u64>) -> Self {
        let (buffers, held, needs, depth, in_lock, is_second_pass) = Default::default();
        Self { scope, folder, locks, device_memory, buffers, held, needs, depth, in_lock, is_second_pass }
    }

    pub fn once(&mut self, list: &Item) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for item in list.list()? {
            item.entries()?;
            let table = Table { item, scope: self.scope };
            let kind = table.required("do")?;
            let (keys, read) = kind.choice("step", KINDS)?;
            if !kind.is("kernel") {
                item.table(self.scope, &[&["do"], keys].concat())?;
            }
            steps.extend(read(self, &table)?);
        }
        Ok(steps)
    }

    /// Reads steps that repeat. A second pass meets the buffers as the first leaves them.
    pub fn looping<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let (first, was_second, held) = (read(self)?, self.is_second_pass, self.held);
        self.is_second_pass = true;
        let second = read(self);
        (self.is_second_pass, self.held) = (was_second, held);
        second.map(|_| first)
    }

    fn nested<T>(&mut self, table: &Table, read: impl FnOnce(&mut Self, &Item) -> Result<T>) -> Result<T> {
        if self.depth == DEEPEST_NESTING {
            return Err(table.item.fault(format!("steps may be nested at most {DEEPEST_NESTING} deep")));
        }
        self.depth += 1;
        read(self, table.required("steps")?).inspect(|_| self.depth -= 1)
    }

    pub(super) fn outside_lock(&self, table: &Table, what: &str) -> Result<()> {
        if self.in_lock {
            Err(table.item.fault(format!("{what} inside a lock could wait for ever; move it out")))
        } else {
            Ok(())
        }
    }

    pub(super) fn lock_named(&mut self, name: &str) -> usize {
        let index = self.locks.iter().position(|known| known == name).unwrap_or(self.locks.len());
        if index == self.locks.len() {
            self.locks.push(name.to_owned());
        }
        index
    }

    fn lock(&mut self, table: &Table) -> Result<Vec<Step>> {
        self.outside_lock(table, "a lock")?;
        let index = self.lock_named(table.optional("name")?.map_or(Ok(""), Item::text)?);
        self.in_lock = true;
        let steps = self.nested(table, Self::once)?;
        self.in_lock = false;
        Ok(vec![Step::Lock(index, steps)])
    }

    fn repeated(&mut self, table: &Table) -> Result<Vec<Step>> {
        self.nested(table, |reader, steps| reader.looping(|reader| reader.once(steps)))
    }

    fn repeat(&mut self, table: &Table) -> Result<Vec<Step>> {
        let item = table.required("times")?;
        match item.flag().map(u64::from).or_else(|_| item.count(0..=MOST_REPEATS))? {
            0 => Ok(Vec::new()),
            times => Ok(vec![Step::Repeat(times, self.repeated(table)?)]),
        }
    }

    fn measure(&mut self, table: &Table) -> Result<Vec<Step>> {
        Ok(vec![Step::Measure(table.required("name")?.text()?.to_owned(), self.repeated(table)?)])
    }

    fn memory(&mut self, table: &Table) -> Result<Vec<Step>> {
        let bytes = table.required("bytes")?.bytes(16)?;
        self.needs.host_bytes = self.needs.host_bytes.max(bytes);
        Ok(vec![Step::Memory(bytes)])
    }

    /// Allocating a name again leaves the old memory held, as a leak does.
    pub(super) fn bind(&mut self, name: &str, bytes: u64, blame: &Item, steps: &mut Vec<Step>) -> Result<Slot> {
        let slot = self.buffers.iter().position(|(known, _)| known == name).unwrap_or(self.buffers.len());
        if slot == self.buffers.len() {
            self.buffers.push((name.to_owned(), None));
        }
        (self.buffers[slot].1, self.needs.buffers) = (Some(bytes), self.buffers.len());
        steps.push(Step::Allocate(slot, bytes));
        self.held = self.held.saturating_add(bytes);
        if !self.is_second_pass {
            self.needs.device_bytes = self.needs.device_bytes.max(self.held);
        }
        match self.device_memory.filter(|&free| self.needs.device_bytes > free) {
            None => Ok(slot),
            Some(free) => {
                let [needed, free] = [self.needs.device_bytes, free].map(|bytes| units::bytes(bytes as f64));
                Err(blame.fault(format!(
                    "this size needs {needed} of device memory, and {free} is free; choose a smaller one"
                )))
            }
        }
    }

    /// Forgets a name, and frees its memory unless that is to be held.
    pub(super) fn unbind(&mut self, slot: Slot, release: bool) -> Option<Step> {
        let bytes = self.buffers[slot].1.take().filter(|_| release)?;
        self.held = self.held.saturating_sub(bytes);
        Some(Step::Free(slot))
    }

    /// The slot and size of a buffer that is allocated.
    pub(super) fn buffer(&self, item: &Item) -> Result<(Slot, u64)> {
        let name = item.resolved(self.scope)?.text()?;
        match self.buffers.iter().enumerate().find(|(_, (known, _))| known == name) {
            Some((slot, &(_, Some(bytes)))) => Ok((slot, bytes)),
            Some(_) if self.is_second_pass => {
                Err(item.fault(format!("`{name}` has been freed by the time that this step repeats")))
            }
            Some(_) => Err(item.fault(format!("`{name}` has already been freed"))),
            None => {
                let advice = text::suggest(
                    name,
                    self.buffers.iter().filter(|(_, size)| size.is_some()).map(|(name, _)| name.as_str()),
                );
                Err(item.fault(format!("no buffer `{name}` has been allocated; {advice}")))
            }
        }
    }

    fn slot(&self, table: &Table) -> Result<Slot> {
        self.buffer(table.required("buffer")?).map(|(slot, _)| slot)
    }

    fn allocate(&mut self, table: &Table) -> Result<Vec<Step>> {
        let (bytes, blame) = match (table.optional("shape")?, table.optional("bytes")?) {
            (None, Some(bytes)) => (bytes.bytes(1)?.next_multiple_of(ELEMENT_BYTES), bytes),
            (Some(shape), None) => {
                let (mut bytes, mut blame) = (ELEMENT_BYTES, shape);
                for side in shape.one_or_more()? {
                    blame = side.resolved(self.scope)?;
                    bytes = bytes.saturating_mul(blame.count(1..=1 << 48)?).min(1 << 56);
                }
                (bytes, blame)
            }
            _ => return Err(table.item.fault("`alloc` needs either `shape` or `bytes`")),
        };
        let mut steps = Vec::new();
        for name in table.required("buffers")?.one_or_more()? {
            self.bind(name.text()?, bytes, blame, &mut steps)?;
        }
        Ok(steps)
    }

    fn free(&mut self, table: &Table) -> Result<Vec<Step>> {
        let release = releases(table)?;
        let free = |name| self.buffer(name).map(|(slot, _)| self.unbind(slot, release)).transpose();
        table.required("buffers")?.one_or_more()?.iter().filter_map(free).collect()
    }
}

fn cpu(table: &Table) -> Result<Vec<Step>> {
    match (table.optional("time")?, table.optional("operations")?, table.optional("flops")?) {
        (Some(time), None, None) => Ok(vec![Step::CpuTime(time.duration()?)]),
        (None, Some(operations), None) => Ok(vec![Step::CpuOperations(operations.count(1..=MOST_REPEATS)?)]),
        (None, None, Some(flops)) => Ok(vec![Step::CpuFlops(flops.count(1..=MOST_REPEATS)?)]),
        _ => Err(table.item.fault("`cpu` needs one of `time`, `operations` and `flops`")),
    }
}

pub(super) fn releases(table: &Table) -> Result<bool> {
    let choices = [("release", true), ("hold", false), ("true", true), ("false", false)];
    table.optional("release")?.map_or(Ok(true), |item| item.choice("value", &choices))
}

pub(super) fn host_memory(table: &Table) -> Result<HostMemory> {
    let choices = [("pinned", HostMemory::Pinned), ("pageable", HostMemory::Pageable)];
    table.optional("memory")?.map_or(Ok(HostMemory::Pinned), |item| item.choice("kind of memory", &choices))
}
