//! Reads the steps that launch kernels: built-in ones, and those in a user's file.

use std::path::Path;

use super::item::{Item, Origin, Table};
use super::steps::{ELEMENT_BYTES, StepReader};
use super::{Result, read_text};
use crate::device::{Argument, Code, Kernel, Language, OwnKernel, OwnLaunch};
use crate::model::{Effort, units};
use crate::workload::plan::{Arguments, Call, Grid, Passed, Slot, Step};

const BUILT_IN_KEYS: &[&str] = &[
    "do",
    "name",
    "out",
    "inputs",
    "n",
    "scale",
    "groups",
    "group_size",
    "shared_bytes",
    "registers",
    "bytes_per_thread",
];
const OWN_KEYS: &[&str] = &[
    "do",
    "name",
    "file",
    "arguments",
    "defines",
    "items",
    "groups",
    "group_size",
    "shared_bytes",
    "flops_per_item",
    "bytes_per_item",
];
const USUAL_GROUP: [u32; 3] = [Kernel::GROUP_SIZE, 1, 1];

impl StepReader<'_> {
    pub(super) fn kernel(&mut self, item: &Item) -> Result<Vec<Step>> {
        let is_own = item.entry("file").is_some();
        let table = item.table(self.scope, if is_own { OWN_KEYS } else { BUILT_IN_KEYS })?;
        let mut call = if is_own { self.own(&table) } else { self.built_in(&table) }?;
        match table.optional("group_size")? {
            Some(size) if size.is("largest") => call.group_size = None,
            Some(size) => call.group_size = Some(self.sides(size)?),
            None => {}
        }
        match table.optional("groups")? {
            Some(groups) if table.optional("items")?.is_some() => {
                return Err(groups.fault("give either `groups` or `items`"));
            }
            Some(groups) if groups.is("all") && !is_own => {}
            Some(groups) => call.grid = waves(groups).map_or_else(|| self.sides(groups).map(Grid::Groups), Ok)?,
            None if is_own => call.grid = Grid::Items(self.sides(table.required("items")?)?),
            None => {}
        }
        call.shared_bytes =
            table.optional("shared_bytes")?.map_or(Ok(0), |size| size.bytes(0))?.min(u32::MAX.into()) as u32;
        if let Code::BuiltIn(kernel, _) = call.code {
            let is_flat = |sides: [u32; 3]| sides[1..] == [1, 1];
            let wrong = match call.grid {
                _ if kernel == Kernel::Matmul && call.group_size != Some(USUAL_GROUP) => {
                    Some("works only in groups of 256")
                }
                _ if !call.group_size.is_none_or(is_flat) => Some("has groups of one dimension"),
                Grid::Groups(groups) if !is_flat(groups) => Some("has a grid of one dimension"),
                Grid::Usual => None,
                _ => (!kernel.can_persist() && !kernel.is_chain())
                    .then_some("needs an item for each element, so its grid cannot be chosen"),
            };
            wrong.map_or(Ok(()), |why| Err(item.fault(format!("`{}` {why}", kernel.name()))))?;
        }
        Ok(vec![self.launch(call)])
    }

    pub(super) fn launch(&mut self, call: Call) -> Step {
        let index = self.needs.calls.len();
        self.needs.calls.extend((!self.is_second_pass).then_some(call));
        Step::Launch(index)
    }

    fn sides(&self, item: &Item) -> Result<[u32; 3]> {
        let (mut sides, given) = ([1; 3], item.one_or_more()?);
        if given.len() > sides.len() {
            return Err(item.fault("a launch has at most three dimensions"));
        }
        for (side, item) in sides.iter_mut().zip(given) {
            *side = item.resolved(self.scope)?.count(1..=u32::MAX.into())? as u32;
        }
        Ok(sides)
    }

    fn built_in(&mut self, table: &Table) -> Result<Call> {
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
        let registers = table.optional("registers")?.map(|item| item.count(16..=255)).transpose()?;
        let grid = table
            .optional("bytes_per_thread")?
            .map_or(Ok(Grid::Usual), |item| item.bytes(1).map(Grid::FillingMemory))?;
        Ok(Call {
            code: Code::BuiltIn(kernel, registers.map(|most| most as u32)),
            grid,
            ..usual(kernel, out, [slots[1], slots[2]], n, scale)
        })
    }

    fn own(&mut self, table: &Table) -> Result<Call> {
        let file = table.required("file")?;
        let path = if matches!(file.origin, Origin::File(_)) { self.folder } else { Path::new("") }.join(file.text()?);
        let language = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("cu") => Language::Cuda,
            Some("ptx") => Language::Ptx,
            Some("cl") => Language::OpenCl,
            _ => return Err(file.fault("a kernel's file must end in .cu, .ptx or .cl")),
        };
        let text = read_text(&path, "kernel").map_err(|why| file.fault(why))?;
        let define = |(name, _, value): &(String, _, Item)| {
            let value = value.resolved(self.scope)?;
            let define = format!("-D{name}={}", value.plain_text().unwrap_or_else(|| value.json().to_string()));
            // A driver splits its options at spaces.
            let is_one_word = !define.contains(|c: char| c.is_whitespace() || c.is_control() || c == '"');
            if is_one_word { Ok(define) } else { Err(value.fault("a define cannot contain spaces or quotes")) }
        };
        let defines = table
            .optional("defines")?
            .map_or(Ok(&[][..]), Item::entries)?
            .iter()
            .map(define)
            .collect::<Result<Vec<_>>>()?;
        if language == Language::Ptx && !defines.is_empty() {
            return Err(file.fault("PTX is already compiled, so it takes no `defines`"));
        }
        let given = table.optional("arguments")?.map_or(Ok(&[][..]), Item::one_or_more)?;
        if given.len() > OwnLaunch::MOST_ARGUMENTS {
            return Err(table.item.fault(format!("a kernel may have at most {} arguments", OwnLaunch::MOST_ARGUMENTS)));
        }
        let each = |key| table.optional(key)?.map_or(Ok(0.0), Item::number);
        let work = Effort { flops: each("flops_per_item")?, bytes: each("bytes_per_item")?, copied: 0.0 };
        let name = table.required("name")?.text()?.to_owned();
        Ok(Call {
            code: Code::Own(OwnKernel {
                path: path.display().to_string(),
                language,
                text: text.trim_start_matches('\u{feff}').into(),
                name,
                defines,
            }),
            arguments: Arguments::Own(given.iter().map(|item| self.argument(item)).collect::<Result<_>>()?, work),
            grid: Grid::Usual,
            group_size: Some(USUAL_GROUP),
            shared_bytes: 0,
        })
    }

    fn argument(&self, item: &Item) -> Result<Passed> {
        let Ok([(kind, _, value)]) = item.entries() else {
            let untyped = |_| {
                item.fault(
                    "an argument is a buffer's name, or a value with its type, as in { int = 5 } or { float = 0.5 }",
                )
            };
            item.resolved(self.scope)?.text().map_err(untyped)?;
            return self.buffer(item).map(|(slot, _)| Passed::Buffer(slot));
        };
        item.table(self.scope, &["int", "uint", "long", "float", "double", "local"])?;
        let value = value.resolved(self.scope)?;
        let whole = |most: f64| {
            let number = value.number()?;
            if number.fract() == 0.0 && number.abs() <= most {
                Ok(number as i64)
            } else {
                Err(value.fault(format!("{number} does not fit in `{kind}`")))
            }
        };
        Ok(Passed::Value(match kind.as_str() {
            "int" => Argument::Four(whole(i32::MAX.into())? as u32),
            "uint" => Argument::Four(value.count(0..=u32::MAX.into())? as u32),
            "long" => Argument::Eight(whole(9e15)? as u64),
            "float" => Argument::Four((value.number()? as f32).to_bits()),
            "double" => Argument::Eight(value.number()?.to_bits()),
            _ => Argument::Local(value.bytes(1)?.min(u32::MAX.into()) as u32),
        }))
    }
}

/// As in `"2 waves + 1"`.
fn waves(item: &Item) -> Option<Grid> {
    let text = item.text().ok()?.to_lowercase().replace(' ', "");
    let (waves, more) = text.split_once("wave")?;
    let more = Some(more.trim_start_matches('s')).filter(|more| !more.is_empty()).map_or(Ok(0), str::parse).ok()?;
    Some(Grid::Waves(waves.parse().ok().filter(|waves| (0.0..1e6).contains(waves))?, more))
}

pub(super) fn usual(kernel: Kernel, out: Slot, inputs: [Slot; 2], n: u32, scale: f32) -> Call {
    let arguments = Arguments::BuiltIn { out, inputs, n, scale };
    Call {
        code: Code::BuiltIn(kernel, None),
        arguments,
        grid: Grid::Usual,
        group_size: Some(USUAL_GROUP),
        shared_bytes: 0,
    }
}

/// Refuses a size for which a kernel would touch more elements than it can index.
pub(super) fn indexable(kernel: Kernel, n: u64, blame: &Item) -> Result<u32> {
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
