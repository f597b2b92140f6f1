//! What running a profile costs.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dropoff::device::{self, Backend, Buffer, Device, Found, Operation, PoolUsage, Source, Stream};
use dropoff::model::{self, Clock, Reading, Span, Subject};
use dropoff::workload::profile::Profile;
use dropoff::workload::{Runner, Stop, prepare};

use crate::support::pty::Terminal;
use crate::support::*;
use crate::{median, memory};

pub fn first_frame() {
    for (name, sandbox) in [
        ("no GPU", Sandbox::new()),
        ("a driver that takes 5 s to start", Sandbox::with_drivers("compile_ms=5000", "", &[])),
    ] {
        let times = (0..15).map(|_| {
            let began = Instant::now();
            Terminal::open(sandbox.dropoff("run tour"), 200, 60).wait_for("1 CPU");
            began.elapsed().as_secs_f64() * 1e3
        });
        println!("{name}: {:.0} ms from the start to the panels, the median of 15", median(times));
    }
}

fn tiny_kernels(times: u64, pause: &str) -> String {
    let launches =
        r#"{ do = "repeat", times = 1000, steps = [{ do = "kernel", name = "random_uniform", out = "a" }] }"#;
    let setup = r#"setup = [{ do = "alloc", buffers = "a", shape = 8 }]"#;
    format!(
        "[[groups]]\nname = \"w\"\n{setup}\nsteps = [{{ do = \"repeat\", times = {}, steps = [{launches}{pause}] }}]",
        times / 1000
    )
}

/// A driver whose calls cost nothing, so that all the time is dropoff's own.
struct Free(u64);

impl Device for Free {
    fn describe(&self) -> model::Device {
        model::Device::default()
    }

    fn free_memory(&self) -> device::Result<u64> {
        Ok(1 << 30)
    }

    fn limits(&self) -> device::Result<device::Limits> {
        device::host_device().limits()
    }

    fn load(&self, code: &device::Code) -> device::Result<device::Function> {
        device::host_device().load(code)
    }

    fn limited(&self, _: u32) -> device::Result<Option<Arc<dyn Device>>> {
        Ok(None)
    }

    fn stream(&self, _: &str, _: Clock) -> device::Result<Box<dyn Stream>> {
        Ok(Box::new(Free(0)))
    }
}

impl Stream for Free {
    fn depth(&self) -> usize {
        1024
    }

    fn submit(&mut self, _: Operation) -> device::Result<()> {
        Ok(())
    }

    fn collect(&mut self, _: Duration) -> device::Result<Option<Span>> {
        self.0 += 10_000;
        Ok(Some(Span::ending(self.0, 5_000)))
    }

    fn allocate(&mut self, _: u64, _: Source) -> device::Result<Buffer> {
        Ok(Buffer::default())
    }

    fn free(&mut self, _: Buffer) -> device::Result<()> {
        Ok(())
    }

    fn pool_usage(&mut self) -> device::Result<PoolUsage> {
        Ok(PoolUsage::default())
    }

    fn trim(&mut self) -> device::Result<()> {
        Ok(())
    }

    fn read(&mut self, _: Buffer) -> device::Result<Vec<f32>> {
        Ok(Vec::new())
    }
}

/// Runs a profile here, with no sampler, recording or dashboard, and returns its trial's seconds.
fn bare(text: &str, find: impl FnOnce(usize) -> device::Result<Found>) -> f64 {
    let prepared =
        prepare(&Profile { name: String::new(), text: text.to_owned() }, &[], Backend::Auto, |_, wanted| find(wanted))
            .unwrap();
    let (reports, received) = crossbeam_channel::unbounded();
    Runner { is_one_of_many: false, reports, stop: Stop::default(), clock: Clock::start(), linger: 0 }.run(prepared);
    let elapsed = |reading| match reading {
        Reading::Define(_, subject) => {
            <model::Trial as model::Kind>::of(&subject as &Subject).map(|trial| model::seconds(trial.launch))
        }
        _ => None,
    };
    received.into_iter().flat_map(|report| report.work.readings.0).find_map(elapsed).unwrap()
}

pub fn cost_of_recording() {
    let free = |_| Ok(Found { devices: vec![Arc::new(Free(0))], reason: String::new() });
    let nanoseconds = median((0..5).map(|_| bare(&tiny_kernels(1_000_000, ""), free) * 1e3));
    println!("{nanoseconds:.0} ns of the worker's time a kernel, beyond the driver's calls");
}

pub fn rate() {
    for (name, count, pause) in
        [("paced", 2_000_000, r#", { do = "sleep", time = "8 ms" }"#), ("flat out", 20_000_000, "")]
    {
        let sandbox = Sandbox::new();
        sandbox.write("p.toml", tiny_kernels(count, pause));
        let mut running =
            Running::start(sandbox.dropoff(&format!("run p.toml --device host -o {FILE}")).stdout(Stdio::null()));
        let mut resident = Vec::new();
        while running.0.try_wait().unwrap().is_none() {
            resident.extend(is_alive(running.pid()).then(|| memory(running.pid(), "VmRSS:")));
            std::thread::sleep(Duration::from_millis(250));
        }
        let (report, [early, late]) =
            (sandbox.report(), [resident[resident.len() / 4], resident[resident.len() * 9 / 10]]);
        let (counted, seconds) = (report["kernels"][0]["count"].number(), report["duration_s"].number());
        println!(
            "{name}: {:.0} kernels/s for {seconds:.0} s; {counted} of {count} counted; {early:.1} MiB early, {late:.1} MiB late",
            counted / seconds
        );
    }
}

pub fn slowdown() {
    let (sandbox, text) = (Sandbox::new(), "[[groups]]\nname = \"w\"\nsteps = [{ do = \"cpu\", operations = 1.5e9 }]");
    sandbox.write("p.toml", text);
    let ratios = (0..7).map(|_| {
        let alone = bare(text, |wanted| device::find(Backend::Host, wanted, 0));
        Terminal::open(sandbox.dropoff(&format!("run p.toml -o {FILE} --force")), 200, 60).finish();
        (sandbox.report()["points"][0]["elapsed_s"].number() / alone - 1.0) * 100.0
    });
    println!("{:+.2}% with dashboard and recording against neither, the median of 7 pairs", median(ratios));
}
