//! Checks that prove a device: its results, its timing and its pool.

use std::time::Duration;

use super::{
    Buffer, Code, Device, Error, HostMemory, Kernel, Launch, Operation, Result, Shape, Source, Stream, host_device,
};
use crate::model::{Clock, MILLISECOND, Nanos, Span, units};

/// Not a multiple of any tile or group, so that the edges are tested.
const ODD_SIZE: u32 = 131;
/// Devices round and order their sums differently.
const TOLERANCE: f32 = 1e-3;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Check {
    pub name: String,
    /// What was measured, or what is wrong.
    pub result: Result<String>,
}

pub fn run(device: &dyn Device) -> Vec<Check> {
    let check = |name: &str, test: &dyn Fn(&mut Bench) -> Result<String>| Check {
        name: name.to_owned(),
        result: Bench::new(device).and_then(|mut bench| test(&mut bench)),
    };
    let mut checks: Vec<_> =
        Kernel::ALL.map(|kernel| check(kernel.name(), &|bench| matches_reference(bench, kernel))).into();
    type Test = fn(&mut Bench) -> Result<String>;
    let others: [(&str, Test); 5] = [
        ("copies", copies),
        ("timing", timing),
        ("pool", pool),
        ("launch limits", launch_limits),
        ("fewer units", fewer_units),
    ];
    checks.extend(others.iter().map(|(name, test)| check(name, test)));
    checks
}

fn expect(holds: bool, measured: String) -> Result<String> {
    if holds { Ok(measured) } else { Err(Error::Failed(measured)) }
}

/// A stream on which each operation is waited for.
pub struct Bench<'a> {
    device: &'a dyn Device,
    stream: Box<dyn Stream>,
    clock: Clock,
}

impl<'a> Bench<'a> {
    pub fn new(device: &'a dyn Device) -> Result<Self> {
        let clock = Clock::start();
        Ok(Self { device, stream: device.stream("self-test", clock)?, clock })
    }

    pub fn finish(&mut self, operation: Operation) -> Result<Span> {
        self.stream.submit(operation).and_then(|()| self.next())
    }

    fn next(&mut self) -> Result<Span> {
        self.stream
            .collect(PATIENCE)?
            .ok_or_else(|| Error::Failed("an operation did not finish in a minute".to_owned()))
    }

    fn random(&mut self, elements: u64, seed: u32) -> Result<Buffer> {
        let (out, function) = (
            self.stream.allocate(elements.max(1) * 4, Source::Pool)?,
            self.device.load(&Code::BuiltIn(Kernel::RandomUniform, None))?,
        );
        let launch = Launch::new(Kernel::RandomUniform, &function, elements.max(1) as u32, out, [out; 2]);
        self.finish(Operation::Kernel(Launch { seed, scale: 1.0, ..launch })).map(|_| out)
    }

    /// A launch on random buffers.
    pub fn prepare(&mut self, kernel: Kernel, n: u32) -> Result<Launch> {
        let (sizes, function) = (kernel.sizes(n), self.device.load(&Code::BuiltIn(kernel, None))?);
        let inputs = [self.random(sizes.inputs[0], 1)?, self.random(sizes.inputs[1], 2)?];
        Ok(Launch::new(kernel, &function, n, self.random(sizes.out, 3)?, inputs))
    }

    /// Runs one kernel, and returns its two inputs and its output.
    pub fn sample_run(&mut self, kernel: Kernel, n: u32) -> Result<[Vec<f32>; 3]> {
        let launch = self.prepare(kernel, n)?;
        self.finish(Operation::Kernel(launch))?;
        Ok([self.stream.read(launch.inputs[0])?, self.stream.read(launch.inputs[1])?, self.stream.read(launch.out)?])
    }
}

fn matches_reference(bench: &mut Bench, kernel: Kernel) -> Result<String> {
    // The chains forget where they started after many rounds.
    let n = if kernel.is_chain() { 3 } else { ODD_SIZE };
    let ([.., actual], [.., expected]) =
        (bench.sample_run(kernel, n)?, Bench::new(&*host_device())?.sample_run(kernel, n)?);
    let errors =
        actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs() / expected.abs().max(1.0));
    let worst = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    expect(worst <= TOLERANCE, format!("{} values differ from the host's by at most {worst:.1e}", actual.len()))
}

fn copies(bench: &mut Bench) -> Result<String> {
    let (to, mut arrived) = (bench.random(1 << 18, 1)?, Vec::new());
    for (seed, kind) in [(2, HostMemory::Pinned), (3, HostMemory::Pageable)] {
        let from = bench.random(1 << 18, seed)?;
        bench.finish(Operation::Download(from, kind))?;
        bench.finish(Operation::Upload(to, kind))?;
        arrived.push(bench.stream.read(from)? == bench.stream.read(to)?);
    }
    bench.finish(Operation::Memset(to))?;
    let cleared = bench.stream.read(to)?.iter().all(|&value| value == 0.0);
    expect(
        arrived == [true; 2] && cleared,
        format!(
            "1 MiB down and up again is intact: pinned {}, pageable {}; memset clears: {cleared}",
            arrived[0], arrived[1]
        ),
    )
}

const LAUNCHES: usize = 16;

fn long_kernel(bench: &mut Bench) -> Result<Launch> {
    let mut launch = bench.prepare(Kernel::MultiplyAdd, 1 << 10)?;
    bench.finish(Operation::Kernel(launch))?;
    while launch.n < 1 << 30 && bench.finish(Operation::Kernel(launch))?.length() < 8 * MILLISECOND {
        launch.n *= 2;
    }
    Ok(launch)
}

/// The times of some long kernels, which are the last operations on the device.
pub fn timed_run(device: &dyn Device) -> Result<Vec<Nanos>> {
    let mut bench = Bench::new(device)?;
    let launch = long_kernel(&mut bench)?;
    (0..LAUNCHES).try_for_each(|_| bench.stream.submit(Operation::Kernel(launch)))?;
    (0..LAUNCHES).map(|_| bench.next().map(Span::length)).collect()
}

/// Device times must fill, and fit within, a wall-clock interval that ends in a synchronisation.
fn timing(bench: &mut Bench) -> Result<String> {
    let (launch, clock) = (long_kernel(bench)?, bench.clock);
    let mut attempt = || {
        let start = clock.now();
        (0..LAUNCHES).try_for_each(|_| bench.stream.submit(Operation::Kernel(launch)))?;
        let launched = clock.now() - start;
        let spans = (0..LAUNCHES).map(|_| bench.next()).collect::<Result<Vec<_>>>()?;
        let wall = Span::new(start, clock.now());
        let device: Nanos = spans.iter().map(|span| span.length()).sum();
        let slack = Span::new(wall.start.saturating_sub(MILLISECOND), wall.end + MILLISECOND);
        let agrees =
            device.abs_diff(wall.length()) < wall.length() / 20 && spans.iter().all(|&span| slack.encloses(span));
        let [device, wall_time, launch_time] =
            [device, wall.length(), launched].map(|time| units::duration(time as f64));
        expect(
            agrees && launched < wall.length() / 2,
            format!("device time {device}, synchronised wall clock {wall_time}, launch calls {launch_time}"),
        )
    };
    // Other programs on the machine can spoil any one attempt.
    (0..9).fold(attempt(), |result, _| result.or_else(|_| attempt()))
}

fn pool(Bench { stream, .. }: &mut Bench) -> Result<String> {
    const BYTES: u64 = 64 << 20;
    let buffer = stream.allocate(BYTES, Source::Pool)?;
    let held = stream.pool_usage()?;
    stream.free(buffer)?;
    let again = stream.allocate(BYTES, Source::Pool)?;
    let reused = stream.pool_usage()?;
    stream.free(again)?;
    stream.trim()?;
    let trimmed = stream.pool_usage()?;
    let holds =
        held.used == BYTES && held.reserved >= BYTES && reused == held && trimmed.used == 0 && trimmed.reserved < BYTES;
    let show = |usage: super::PoolUsage| {
        format!("{} of {}", units::bytes(usage.used as f64), units::bytes(usage.reserved as f64))
    };
    expect(holds, format!("used of reserved: {} held, {} reused, {} trimmed", show(held), show(reused), show(trimmed)))
}

/// The largest group that the limits allow must launch, and the driver must agree on how many fit.
fn launch_limits(bench: &mut Bench) -> Result<String> {
    let (limits, function) =
        (bench.device.limits()?, bench.device.load(&Code::BuiltIn(Kernel::ManyRegisters, Some(96)))?);
    let ((largest, binding), usual) = (limits.largest_group(&function), bench.prepare(Kernel::ManyRegisters, 1)?);
    let shape = Shape::linear(1, largest);
    bench.finish(Operation::Kernel(Launch {
        shape,
        ..Launch::new(Kernel::ManyRegisters, &function, 1, usual.out, usual.inputs)
    }))?;
    let ours = limits.occupancy(&function, &usual.shape, None).map(|occupancy| occupancy.groups_per_unit);
    let theirs = bench.device.groups_per_unit(&function, &usual.shape);
    let agreement = theirs.map_or(String::new(), |theirs| {
        format!("; groups on a unit: {} by arithmetic, {theirs} by the driver", ours.unwrap_or(0))
    });
    expect(
        theirs.is_none() || theirs == ours,
        format!("a group of {largest}, limited by {}, ran{agreement}", binding.name()),
    )
}

fn fewer_units(bench: &mut Bench) -> Result<String> {
    let all = bench.device.limits()?.units;
    let Some(part) = bench.device.limited(all.div_ceil(2))? else {
        return Ok("it cannot be divided, so persistent groups are used".to_owned());
    };
    let granted = part.limits()?.units;
    let measured = matches_reference(&mut Bench::new(&*part)?, Kernel::Matmul)?;
    // The part's context was current on this thread.
    bench.device.free_memory()?;
    expect((all.div_ceil(2)..=all).contains(&granted), format!("on {granted} of {all} units, {measured}"))
}
