//! Reads steps, following each buffer so that no kernel can ever be given too small a one.

use super::Result;
use super::item::{Item, Scope, Table};
use crate::device::Kernel;
use crate::model::{text, units};
use crate::workload::plan::{Slot, Step};

const DEEPEST_NESTING: usize = 6;
const MOST_REPEATS: u64 = 1_000_000_000_000_000;
const ELEMENT_BYTES: u64 = 4;

type Read = fn(&mut StepReader, &Table) -> Result<Vec<Step>>;

/// Each kind of step, the keys that it takes beside `do`, and how it is read.
const KINDS: &[(&str, (&[&str], Read))] = &[
    ("cpu", (&["time", "operations"], |_, table| cpu(table))),
    ("memory", (&["bytes"], |reader, table| reader.memory(table))),
    ("sleep", (&["time"], |_, table| Ok(vec![Step::Sleep(table.required("time")?.duration()?)]))),
    ("lock", (&["name", "steps"], |reader, table| reader.lock(table))),
    ("barrier", (&[], |reader, table| reader.outside_lock(table, "a barrier").map(|()| vec![Step::Barrier]))),
    ("repeat", (&["times", "steps"], |reader, table| reader.repeat(table))),
    ("alloc", (&["buffers", "shape", "bytes"], |reader, table| reader.allocate(table))),
    ("free", (&["buffers", "release"], |reader, table| reader.free(table))),
    ("upload", (&["buffer"], |reader, table| reader.on_buffer(table, Step::Upload))),
    ("download", (&["buffer"], |reader, table| reader.on_buffer(table, Step::Download))),
    ("memset", (&["buffer"], |reader, table| reader.on_buffer(table, Step::Memset))),
    ("kernel", (&["name", "out", "inputs", "n", "scale"], |reader, table| reader.kernel(table))),
    ("vortex", (&["n", "steps", "dt", "form", "release"], |reader, table| reader.vortex(table))),
    ("sync", (&[], |_, _| Ok(vec![Step::Sync]))),
];

pub struct StepReader<'a> {
    scope: &'a Scope,
    locks: &'a mut Vec<String>,
    device_memory: Option<u64>,
    /// Each buffer's name, and its size while it is allocated.
    buffers: Vec<(String, Option<u64>)>,
    held: u64,
    most_held: u64,
    host_bytes: u64,
    depth: usize,
    in_lock: bool,
    is_second_pass: bool,
}

impl<'a> StepReader<'a> {
    pub fn new(scope: &'a Scope, locks: &'a mut Vec<String>, device_memory: Option<u64>) -> Self {
        Self {
            scope,
            locks,
            device_memory,
            buffers: Vec::new(),
            held: 0,
            most_held: 0,
            host_bytes: 0,
            depth: 0,
            in_lock: false,
            is_second_pass: false,
        }
    }

    /// The buffers, device bytes and host bytes that one worker needs.
    pub fn needs(&self) -> (usize, u64, u64) {
        (self.buffers.len(), self.most_held, self.host_bytes)
    }

    pub fn once(&mut self, list: &Item) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for item in list.list()? {
            item.entries()?;
            let kind = Table { item, scope: self.scope }.required("do")?;
            let (keys, read) = kind.choice("step", KINDS)?;
            steps.extend(read(self, &item.table(self.scope, &[&["do"], keys].concat())?)?);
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

    fn outside_lock(&self, table: &Table, what: &str) -> Result<()> {
        if self.in_lock {
            Err(table.item.fault(format!("{what} inside a lock could wait for ever; move it out")))
        } else {
            Ok(())
        }
    }

    fn lock(&mut self, table: &Table) -> Result<Vec<Step>> {
        self.outside_lock(table, "a lock")?;
        let name = table.optional("name")?.map_or(Ok(""), Item::text)?;
        let index = self.locks.iter().position(|known| known == name).unwrap_or(self.locks.len());
        if index == self.locks.len() {
            self.locks.push(name.to_owned());
        }
        self.in_lock = true;
        let steps = self.nested(table, Self::once)?;
        self.in_lock = false;
        Ok(vec![Step::Lock(index, steps)])
    }

    fn repeat(&mut self, table: &Table) -> Result<Vec<Step>> {
        let times = table.required("times")?.count(1..=MOST_REPEATS)?;
        Ok(vec![Step::Repeat(times, self.nested(table, |reader, steps| reader.looping(|reader| reader.once(steps)))?)])
    }

    fn memory(&mut self, table: &Table) -> Result<Vec<Step>> {
        let bytes = table.required("bytes")?.bytes(16)?;
        self.host_bytes = self.host_bytes.max(bytes);
        Ok(vec![Step::Memory(bytes)])
    }

    /// Allocating a name again leaves the old memory held, as a leak does.
    fn bind(&mut self, name: &str, bytes: u64, blame: &Item) -> Result<Step> {
        let slot = self.buffers.iter().position(|(known, _)| known == name).unwrap_or(self.buffers.len());
        if slot == self.buffers.len() {
            self.buffers.push((name.to_owned(), None));
        }
        self.buffers[slot].1 = Some(bytes);
        self.held = self.held.saturating_add(bytes);
        if !self.is_second_pass {
            self.most_held = self.most_held.max(self.held);
        }
        match self.device_memory.filter(|&free| self.most_held > free) {
            None => Ok(Step::Allocate(slot, bytes)),
            Some(free) => {
                let [needed, free] = [self.most_held, free].map(|bytes| units::bytes(bytes as f64));
                Err(blame.fault(format!(
                    "this size needs {needed} of device memory, and {free} is free; choose a smaller one"
                )))
            }
        }
    }

    /// Forgets a name, and frees its memory unless that is to be held.
    fn unbind(&mut self, slot: Slot, release: bool) -> Option<Step> {
        let bytes = self.buffers[slot].1.take().filter(|_| release)?;
        self.held = self.held.saturating_sub(bytes);
        Some(Step::Free(slot))
    }

    /// The slot and size of a buffer that is allocated.
    fn buffer(&self, item: &Item) -> Result<(Slot, u64)> {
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

    fn on_buffer(&self, table: &Table, step: fn(Slot) -> Step) -> Result<Vec<Step>> {
        self.buffer(table.required("buffer")?).map(|(slot, _)| vec![step(slot)])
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
        table.required("buffers")?.one_or_more()?.iter().map(|name| self.bind(name.text()?, bytes, blame)).collect()
    }

    fn free(&mut self, table: &Table) -> Result<Vec<Step>> {
        let release = releases(table)?;
        let free = |name| self.buffer(name).map(|(slot, _)| self.unbind(slot, release)).transpose();
        table.required("buffers")?.one_or_more()?.iter().filter_map(free).collect()
    }

    fn kernel(&mut self, table: &Table) -> Result<Vec<Step>> {
        let kernel = table.required("name")?.choice("kernel", &Kernel::ALL.map(|kernel| (kernel.name(), kernel)))?;
        let (out_item, name) = (table.required("out")?, kernel.name());
        let (out, out_bytes) = self.buffer(out_item)?;
        // An element-wise kernel fills its output unless told otherwise.
        let (n, blame) = match table.optional("n")? {
            None if kernel.sizes(3).inputs[0] <= 3 && kernel.sizes(3).out == 3 => (out_bytes / ELEMENT_BYTES, out_item),
            _ => table.required("n").and_then(|item| Ok((item.count(1..=Kernel::MOST_ELEMENTS)?, item)))?,
        };
        let n = indexable(kernel, n, blame)?;
        let sizes = kernel.sizes(n);
        let inputs = table.optional("inputs")?.map_or(Ok(&[][..]), Item::one_or_more)?;
        let wanted = sizes.inputs.iter().filter(|&&size| size > 0).count();
        if inputs.len() != wanted {
            return Err(table.item.fault(format!(
                "`{name}` takes {}, not {}",
                units::counted(wanted, "input"),
                inputs.len()
            )));
        }
        let mut slots = [out; 3];
        for (index, (item, elements)) in
            [out_item].into_iter().chain(inputs).zip([sizes.out, sizes.inputs[0], sizes.inputs[1]]).enumerate()
        {
            let (slot, bytes) = self.buffer(item)?;
            if bytes < elements * ELEMENT_BYTES {
                let [elements, held] = [elements, bytes / ELEMENT_BYTES].map(|count| units::count(count as f64));
                return Err(item.fault(format!(
                    "`{name}` with n = {n} needs {elements} elements here, and this buffer has {held}"
                )));
            } else if index > 0 && slot == out {
                return Err(item.fault("a kernel's output cannot also be an input; use a second buffer"));
            }
            slots[index] = slot;
        }
        let scale = table.optional("scale")?.map_or(Ok(1.0), Item::number)? as f32;
        Ok(vec![Step::Launch { kernel, out, inputs: [slots[1], slots[2]], n, scale }])
    }

    /// A whole simulation of point vortices, as the plainer steps that it is made of.
    fn vortex(&mut self, table: &Table) -> Result<Vec<Step>> {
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
            let step = self.bind(&format!("the vortex's {name}"), elements * ELEMENT_BYTES, size)?;
            slots.extend(if let Step::Allocate(slot, _) = step { Some(slot) } else { None });
            steps.push(step);
        }
        let (c, z, next) = (slots[0], slots[1], slots[2]);
        let launch = |kernel, out, inputs| Step::Launch { kernel, out, inputs, n, scale };
        let mut one_step = match slots[3..] {
            [differences, quotients] => vec![
                launch(Kernel::VortexDifferences, differences, [z, z]),
                launch(Kernel::VortexQuotients, quotients, [differences, c]),
                launch(Kernel::VortexSum, next, [z, quotients]),
            ],
            _ => vec![launch(Kernel::VortexFused, next, [z, c])],
        };
        one_step.push(Step::Swap(z, next));
        steps.extend([
            Step::Launch { kernel: Kernel::RandomNormal, out: z, inputs: [z; 2], n: 2 * n, scale: 1.0 },
            Step::Launch { kernel: Kernel::RandomNormal, out: c, inputs: [c; 2], n, scale: 0.01 },
            Step::Repeat(table.required("steps")?.count(1..=MOST_REPEATS)?, one_step),
        ]);
        let release = releases(table)?;
        steps.extend(slots.into_iter().filter_map(|slot| self.unbind(slot, release)));
        Ok(steps)
    }
}

fn cpu(table: &Table) -> Result<Vec<Step>> {
    match (table.optional("time")?, table.optional("operations")?) {
        (Some(time), None) => Ok(vec![Step::CpuTime(time.duration()?)]),
        (None, Some(operations)) => Ok(vec![Step::CpuOperations(operations.count(1..=MOST_REPEATS)?)]),
        _ => Err(table.item.fault("`cpu` needs either `time` or `operations`")),
    }
}

fn releases(table: &Table) -> Result<bool> {
    let choices = [("release", true), ("hold", false), ("true", true), ("false", false)];
    table.optional("release")?.map_or(Ok(true), |item| item.choice("value", &choices))
}

/// Refuses a size for which a kernel would touch more elements than it can index.
fn indexable(kernel: Kernel, n: u64, blame: &Item) -> Result<u32> {
    let fits = |n: u64| {
        let sizes = kernel.sizes(n as u32);
        n <= Kernel::MOST_ELEMENTS
            && sizes.inputs.into_iter().chain([sizes.out]).all(|size| size <= Kernel::MOST_ELEMENTS)
    };
    if fits(n) {
        return Ok(n as u32);
    }
    let largest = (0..32).rev().fold(0, |found, bit| if fits(found | 1 << bit) { found | 1 << bit } else { found });
    Err(blame.fault(format!(
        "this size is too large for `{}`, which takes n up to {}",
        kernel.name(),
        units::count(largest as f64)
    )))
}
