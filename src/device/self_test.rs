//! Checks that prove a device: its results, its timing and its pool.

use std::time::Duration;

use super::host::Host;
use super::{Buffer, Device, Error, Kernel, Launch, Operation, Result, Source, Stream};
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
    let clock = Clock::start();
    let check = |name: &str, test: &dyn Fn(&mut dyn Stream) -> Result<String>| Check {
        name: name.to_owned(),
        result: device.stream("self-test", clock).and_then(|mut stream| test(&mut *stream)),
    };
    let mut checks: Vec<_> =
        Kernel::ALL.map(|kernel| check(kernel.name(), &|stream| matches_reference(stream, kernel, clock))).into();
    checks.push(check("copies", &copies));
    checks.push(check("timing", &|stream| timing(stream, clock)));
    checks.push(check("pool", &pool));
    checks
}

fn expect(holds: bool, measured: String) -> Result<String> {
    if holds { Ok(measured) } else { Err(Error::Failed(measured)) }
}

fn finish(stream: &mut dyn Stream, operation: Operation) -> Result<Span> {
    stream.submit(operation)?;
    next(stream)
}

fn next(stream: &mut dyn Stream) -> Result<Span> {
    stream.collect(PATIENCE)?.ok_or_else(|| Error::Failed("an operation did not finish in a minute".to_owned()))
}

fn random(stream: &mut dyn Stream, elements: u64, seed: u32) -> Result<Buffer> {
    let out = stream.allocate(elements.max(1) * 4, Source::Pool)?;
    let launch =
        Launch { kernel: Kernel::RandomUniform, out, inputs: [out; 2], n: elements.max(1) as u32, seed, scale: 1.0 };
    finish(stream, Operation::Kernel(launch)).map(|_| out)
}

fn prepare(stream: &mut dyn Stream, kernel: Kernel, n: u32) -> Result<Launch> {
    let sizes = kernel.sizes(n);
    let inputs = [random(stream, sizes.inputs[0], 1)?, random(stream, sizes.inputs[1], 2)?];
    Ok(Launch { kernel, out: stream.allocate(sizes.out * 4, Source::Pool)?, inputs, n, seed: 3, scale: 0.1 })
}

/// Runs one kernel on random inputs, and returns its two inputs and its output.
pub fn sample_run(stream: &mut dyn Stream, kernel: Kernel, n: u32) -> Result<[Vec<f32>; 3]> {
    let launch = prepare(stream, kernel, n)?;
    finish(stream, Operation::Kernel(launch))?;
    Ok([stream.read(launch.inputs[0])?, stream.read(launch.inputs[1])?, stream.read(launch.out)?])
}

fn matches_reference(stream: &mut dyn Stream, kernel: Kernel, clock: Clock) -> Result<String> {
    let [.., actual] = sample_run(stream, kernel, ODD_SIZE)?;
    let [.., expected] = sample_run(&mut *Host::new().stream("reference", clock)?, kernel, ODD_SIZE)?;
    let errors =
        actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs() / expected.abs().max(1.0));
    let worst = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    expect(worst <= TOLERANCE, format!("{} values differ from the host's by at most {worst:.1e}", actual.len()))
}

fn copies(stream: &mut dyn Stream) -> Result<String> {
    let (from, to) = (random(stream, 1 << 18, 1)?, random(stream, 1 << 18, 2)?);
    finish(stream, Operation::Download(from))?;
    finish(stream, Operation::Upload(to))?;
    let arrived = stream.read(from)? == stream.read(to)?;
    finish(stream, Operation::Memset(to))?;
    let cleared = stream.read(to)?.iter().all(|&value| value == 0.0);
    expect(arrived && cleared, format!("1 MiB down and up again: intact {arrived}; memset: cleared {cleared}"))
}

/// Device times must fill, and fit within, a wall-clock interval that ends in a synchronisation.
fn timing(stream: &mut dyn Stream, clock: Clock) -> Result<String> {
    const LAUNCHES: usize = 16;
    let mut launch = prepare(stream, Kernel::Matmul, 128)?;
    finish(stream, Operation::Kernel(launch))?;
    while launch.n < 8192 && finish(stream, Operation::Kernel(launch))?.length() < 5 * MILLISECOND {
        launch = prepare(stream, Kernel::Matmul, launch.n * 2)?;
    }
    let mut attempt = || {
        let start = clock.now();
        (0..LAUNCHES).try_for_each(|_| stream.submit(Operation::Kernel(launch)))?;
        let launched = clock.now() - start;
        let spans = (0..LAUNCHES).map(|_| next(stream)).collect::<Result<Vec<_>>>()?;
        let wall = Span::new(start, clock.now());
        let device: Nanos = spans.iter().map(|span| span.length()).sum();
        let slack = Span::new(wall.start.saturating_sub(MILLISECOND), wall.end + MILLISECOND);
        let agrees =
            device.abs_diff(wall.length()) < wall.length() / 20 && spans.iter().all(|&span| slack.encloses(span));
        let [device, wall_time, launch_time] =
            [device, wall.length(), launched].map(|time| units::duration(time as f64));
        let measured = format!("device time {device}, synchronised wall clock {wall_time}, launch calls {launch_time}");
        expect(agrees && launched < wall.length() / 2, measured)
    };
    // Other programs on the machine can spoil any one attempt.
    (0..4).fold(attempt(), |result, _| result.or_else(|_| attempt()))
}

fn pool(stream: &mut dyn Stream) -> Result<String> {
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
