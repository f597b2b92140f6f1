//! Sets up `--kernels`, and proves it for `doctor --self-test`.

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use crate::device::{self, self_test};
use crate::model::{Clock, MarkKind, Nanos, Reading, units};
use crate::trace::cupti::Tracer;

/// How far CUPTI and events may differ.
const AGREEMENT: f64 = 0.02;
const PATIENCE: Duration = Duration::from_secs(120);

pub fn tracer(clock: Clock) -> anyhow::Result<Tracer> {
    let places: Vec<_> = [std::env::temp_dir()]
        .into_iter()
        .chain(super::destination::state_folder())
        .chain(std::env::home_dir())
        .collect();
    Tracer::new(&places, clock)
}

/// The child of the self-test: prints the time by events of each kernel of a run on the first GPU.
pub fn traced_child() -> anyhow::Result<ExitCode> {
    let devices = device::cuda_devices()?;
    let times = self_test::timed_run(&**devices.first().ok_or_else(|| anyhow::anyhow!("there is no GPU"))?)?;
    super::print(&times.iter().map(|time| format!("{time}\n")).collect::<String>())
}

/// The outer error says why nothing can be traced here, which is no fault.
pub fn self_test() -> Result<Result<String, String>, String> {
    let mut tracer = tracer(Clock::start()).map_err(|why| format!("{why:#}"))?;
    let mut run = || {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command
            .args(["doctor", "--traced-child"])
            .envs(tracer.environment(false)?)
            .stdout(Stdio::piped())
            .spawn()?;
        let began = Instant::now();
        while child.try_wait()?.is_none() && began.elapsed() < PATIENCE {
            tracer.listen(Duration::from_millis(50));
        }
        child.kill()?;
        anyhow::Ok(String::from_utf8(child.wait_with_output()?.stdout)?)
    };
    let by_events: Vec<Nanos> =
        run().map_err(|why| format!("{why:#}"))?.lines().filter_map(|line| line.parse().ok()).collect();
    let mut report = tracer.finish();
    let refusal = report.readings.0.iter().find_map(|reading| match reading {
        Reading::Mark(mark) if mark.kind == MarkKind::Error => {
            Some(mark.text.split_once(": ").map_or(mark.text.as_str(), |(_, why)| why).to_owned())
        }
        _ => None,
    });
    refusal.map_or(Ok(()), Err)?;
    report.completions.sort_by_key(|completion| completion.activity.span);
    let Some(traced) = report.completions.len().checked_sub(by_events.len()).filter(|_| !by_events.is_empty()) else {
        return Ok(Err(format!(
            "the child timed {} kernels, and {} were traced",
            by_events.len(),
            report.completions.len()
        )));
    };
    let ratios = report.completions[traced..]
        .iter()
        .zip(&by_events)
        .map(|(traced, &time)| traced.activity.span.length() as f64 / time as f64);
    let difference = (crate::model::statistics::median(ratios.collect()).unwrap_or(0.0) - 1.0).abs();
    let measured = format!(
        "CUPTI and events differ by {:.2}% on {} kernels of {}",
        100.0 * difference,
        by_events.len(),
        units::duration(by_events[0] as f64)
    );
    Ok(if difference <= AGREEMENT { Ok(measured) } else { Err(measured) })
}
