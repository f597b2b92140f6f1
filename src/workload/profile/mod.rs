//! Reads a profile's TOML into plans, refusing anything wrong with the place and the remedy.

mod experiments;
mod item;
mod launches;
mod parameters;
mod steps;

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::plan::{Group, Phase, Plan, PoolLimit, Trials};
use crate::device::Code;
use crate::model::{Nanos, SECOND, text, units};
use item::{Item, Scope, Table};
use parameters::Parameters;
use steps::StepReader;

macro_rules! built_in {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../profiles/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    "tour" "matmul-trials" "vortex" "group-size" "peak-flops" "sm-scaling" "waves" "streams" "launch-limits"
    "chunk-dropoff" "round-robin" "memory-admission" "server-pool" "bus-contention" "multi-node" "call-tree"
);

const USUAL_TIME_LIMIT: Nanos = SECOND / 2;
/// For the time limits of all points together.
const LONGEST_SWEEP: Nanos = 24 * 3600 * SECOND;
const LARGEST_FILE: u64 = 1 << 20;
const MOST_WORKERS: u64 = 4096;
const MOST_TRIALS: u64 = 100_000;

/// A mistake in a profile or in `--set`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// A mistake, with the bytes of the file that it concerns, if any.
#[derive(Debug)]
struct Fault {
    place: Option<Range<usize>>,
    message: String,
}

type Result<T> = std::result::Result<T, Fault>;

/// What the defaults of a profile may depend on.
#[derive(Clone, Copy)]
pub struct Hardware {
    pub is_gpu: bool,
    pub cpus: usize,
    /// The compute units of a device.
    pub units: u32,
    /// What one device could give now, once that is known.
    pub device_memory: Option<u64>,
}

pub struct Profile {
    pub name: String,
    pub text: String,
}

impl Profile {
    pub fn built_in() -> impl Iterator<Item = Profile> {
        BUILT_IN.iter().map(|&(name, text)| Profile { name: name.to_owned(), text: text.to_owned() })
    }

    /// A built-in profile or, failing that, a file.
    pub fn find(name: &str) -> std::result::Result<Profile, Error> {
        if let Some(profile) = Self::built_in().find(|profile| profile.name == name) {
            return Ok(profile);
        }
        if !Path::new(name).exists() {
            let advice = text::suggest(name, BUILT_IN.iter().map(|&(name, _)| name));
            return Err(Error(format!("`{name}` is neither a file nor a built-in profile; {advice}")));
        }
        Ok(Profile { name: name.to_owned(), text: read_text(Path::new(name), "profile").map_err(Error)? })
    }

    pub fn description(&self) -> String {
        let root = Item::parse(&self.text).ok();
        root.and_then(|root| root.entry("description")?.plain_text()).unwrap_or_default()
    }

    pub fn wants_stacks(&self) -> bool {
        Item::parse(&self.text).is_ok_and(|root| root.entry("stacks").is_some_and(|item| item.flag().unwrap_or(false)))
    }

    /// One plan for each combination of parameters, after the `KEY=VALUE` settings.
    pub fn plans(&self, settings: &[String], hardware: Hardware) -> std::result::Result<Vec<Plan>, Error> {
        let read = || {
            let root = Item::parse(&self.text)?;
            let parameters = Parameters::read(root.entry("parameters"), settings, hardware)?;
            let (swept, folder) = (parameters.swept(), Path::new(&self.name).parent().unwrap_or(Path::new("")));
            let plans = parameters
                .points()?
                .iter()
                .map(|scope| plan(&root, scope, folder, swept.clone(), hardware))
                .collect::<Result<Vec<_>>>()?;
            let limit = |plan: &Plan| if let Trials::UntilSettled(limit) = plan.trials { limit as f64 } else { 0.0 };
            match plans.iter().map(limit).sum::<f64>() {
                time if time <= LONGEST_SWEEP as f64 => Ok(plans),
                time => {
                    let [size, time] = [units::counted(plans.len(), "combination"), units::duration(time)];
                    Err(Fault {
                        place: None,
                        message: format!(
                            "{size} could take {time}, and a sweep may take a day; shorten the lists or `time_limit`"
                        ),
                    })
                }
            }
        };
        read().map_err(|fault| self.explain(fault))
    }

    fn explain(&self, Fault { place, message }: Fault) -> Error {
        let Some(before) = place.as_ref().and_then(|place| self.text.get(..place.start)) else { return Error(message) };
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let (line, column) = (before.matches('\n').count() + 1, before[start..].chars().count());
        let shown = self.text[start..].lines().next().unwrap_or_default().replace('\t', " ");
        let skipped = column.saturating_sub(80);
        let shown: String = text::printable(&shown).chars().skip(skipped).take(120).collect();
        let width =
            place.map_or(1, |place| place.len()).min(shown.chars().count().saturating_sub(column - skipped)).max(1);
        let pointer = format!("{}{}", " ".repeat(column - skipped), "^".repeat(width));
        Error(format!("{}:{line}:{}: {message}\n    {shown}\n    {pointer}", self.name, column + 1))
    }
}

fn read_text(path: &Path, what: &str) -> std::result::Result<String, String> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST_FILE {
        return Err(format!("{name} is over 1 MiB, too large to be a {what}"));
    }
    String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8 text; save it as UTF-8"))
}

fn plan(root: &Item, scope: &Scope, folder: &Path, swept: Option<String>, hardware: Hardware) -> Result<Plan> {
    let keys = [
        "description",
        "parameters",
        "trials",
        "time_limit",
        "warm_up",
        "overlap_trials",
        "across_ranks",
        "stacks",
        "pool_limit",
        "devices",
        "against",
        "plot",
        "groups",
    ];
    let top = root.table(scope, &keys)?;
    top.optional("stacks")?.map(Item::flag).transpose()?;
    let (mut locks, mut groups, mut workers) = (Vec::new(), Vec::new(), 0);
    for item in top.required("groups")?.list()? {
        let table = item.table(scope, &["name", "workers", "units", "setup", "steps", "phases"])?;
        let group = group(&table, StepReader::new(scope, folder, &mut locks, hardware.device_memory), hardware)?;
        workers += group.workers as u64;
        if workers > MOST_WORKERS {
            return Err(item.fault(format!("the groups have over {MOST_WORKERS} workers in all")));
        }
        groups.push(group);
    }
    let pool_limit = match top.optional("pool_limit")? {
        None => PoolLimit::ShareOfDevice(PoolLimit::DEFAULT_SHARE),
        Some(item) if item.is("one-trial") => PoolLimit::OneTrial,
        Some(item) => item
            .share()
            .map_or_else(|| item.bytes(0).map(PoolLimit::Bytes), |share| Ok(PoolLimit::ShareOfDevice(share)))?,
    };
    let time_limit = top.optional("time_limit")?.map_or(Ok(USUAL_TIME_LIMIT), Item::duration)?;
    let trials = match top.optional("trials")? {
        Some(item) if !item.is("auto") => Trials::Count(item.count(1..=MOST_TRIALS)? as u32),
        // Steps that repeat for a set time would always take just that.
        None if swept.is_none()
            || groups.iter().flat_map(|group| &group.phases).any(|phase| phase.duration.is_some()) =>
        {
            Trials::Count(1)
        }
        _ => Trials::UntilSettled(time_limit),
    };
    let has_own_code = groups.iter().flat_map(|group| &group.needs.calls).any(|call| matches!(call.code, Code::Own(_)));
    let usual_warm_up = u64::from(has_own_code || matches!(trials, Trials::UntilSettled(_)));
    let names: Vec<_> = scope.iter().map(|(name, _)| (name.as_str(), name)).collect();
    let against = top.optional("against")?.map(|item| item.choice("parameter", &names)).transpose()?.cloned();
    Ok(Plan {
        parameters: scope.iter().map(|(name, item)| (name.clone(), item.json())).collect(),
        trials,
        warm_up: top.optional("warm_up")?.map_or(Ok(usual_warm_up), |item| item.count(0..=MOST_TRIALS))? as u32,
        devices: top.optional("devices")?.map_or(Ok(MOST_WORKERS), |item| item.count(1..=MOST_WORKERS))? as usize,
        against: against.or(swept),
        plot: top.optional("plot")?.map(|item| item.text().map(str::to_owned)).transpose()?,
        across_ranks: match top.optional("across_ranks")? {
            Some(item) if groups.len() > 1 && item.clone().flag()? => {
                return Err(item.fault("only a profile of one group can run across ranks"));
            }
            item => item.map_or(Ok(false), Item::flag)?,
        },
        overlap_trials: top.optional("overlap_trials")?.map_or(Ok(false), Item::flag)?,
        pool_limit,
        groups,
        locks: locks.len(),
    })
}

fn group(table: &Table, mut reader: StepReader, hardware: Hardware) -> Result<Group> {
    let setup = table.optional("setup")?.map_or(Ok(Vec::new()), |steps| reader.once(steps))?;
    let phases = reader.looping(|reader| match (table.optional("steps")?, table.optional("phases")?) {
        (Some(steps), None) => Ok(vec![Phase { name: None, duration: None, steps: reader.once(steps)? }]),
        (None, Some(phases)) => phases
            .list()?
            .iter()
            .map(|item| phase(&item.table(table.scope, &["name", "duration", "steps"])?, reader))
            .collect(),
        _ => Err(table.item.fault("a group needs either `steps` or `phases`")),
    })?;
    let workers = table.optional("workers")?.map_or(Ok(1), |item| match item.share() {
        Some(share) => Ok(((share * hardware.cpus as f64).round() as u64).clamp(1, MOST_WORKERS)),
        None => item.count(1..=MOST_WORKERS),
    })?;
    let units =
        table.optional("units")?.filter(|item| !item.is("all")).map(|item| item.count(1..=1 << 20)).transpose()?;
    Ok(Group {
        name: table.required("name")?.text()?.to_owned(),
        workers: workers as usize,
        setup,
        phases,
        units: units.map(|units| units as u32),
        needs: reader.needs,
    })
}

fn phase(table: &Table, reader: &mut StepReader) -> Result<Phase> {
    let (duration, steps) = (table.optional("duration")?.map(Item::duration).transpose()?, table.required("steps")?);
    let steps = if duration.is_some() { reader.looping(|reader| reader.once(steps)) } else { reader.once(steps) }?;
    Ok(Phase { name: table.optional("name")?.map(|name| name.text().map(str::to_owned)).transpose()?, duration, steps })
}
