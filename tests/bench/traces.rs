//! Reading other tools' traces, and tracing a program.

use std::time::Instant;

use crate::median;
use crate::support::build::program;
use crate::support::traces::{gzipped, training};
use crate::support::*;

/// The median seconds and peak MiB of a shell command, and what it printed.
pub fn timed(sandbox: &Sandbox, command: &str, rounds: usize) -> (f64, f64, String) {
    let mut printed = String::new();
    let round = |_| {
        let began = Instant::now();
        printed = succeed(&mut sandbox.shell(&format!("/usr/bin/time -o peak -f %M {command}")));
        (began.elapsed().as_secs_f64(), sandbox.read("peak").trim().parse::<f64>().unwrap() / 1024.0)
    };
    let (times, peaks): (Vec<_>, Vec<_>) = (0..rounds).map(round).unzip();
    (median(times), median(peaks), printed)
}

pub fn import() {
    let sandbox = Sandbox::new();
    for steps in [30_000, 300_000] {
        let text = training(steps, 0, 500);
        sandbox.write("made.gz", gzipped(text.as_bytes()));
        let (time, peak, _) = timed(&sandbox, "$DROPOFF report made.gz", 3);
        println!("{} MB of JSON, {} kernels: {time:.2} s, {peak:.0} MiB", text.len() / 1_000_000, 3 * steps);
    }
    let Ok(trace) = std::env::var("TRACE") else {
        return println!("set TRACE to a PyTorch trace, to run beside HolisticTraceAnalysis");
    };
    let peers = project_file("target/peers").display().to_string();
    let install = format!(
        "test -e {peers} || (python3 -m venv {peers} && {peers}/bin/pip install -q HolisticTraceAnalysis==0.5.0)"
    );
    succeed(std::process::Command::new("bash").args(["-c", &install]));
    succeed(&mut sandbox.shell(&format!("mkdir one && cp '{trace}' one")));
    let script = "import time\nfrom hta.trace_analysis import TraceAnalysis\nbegan = time.time()\n\
                  TraceAnalysis(trace_dir='one').get_temporal_breakdown(visualize=False)\nprint(time.time() - began)";
    sandbox.write("peer.py", script);
    let (own, (_, peak, printed)) =
        (timed(&sandbox, "$DROPOFF report one/*", 9), timed(&sandbox, &format!("{peers}/bin/python peer.py"), 3));
    let time: f64 = printed.lines().last().unwrap().parse().unwrap();
    println!(
        "dropoff {:.3} s, {:.0} MiB; the peer, without its start-up, {time:.2} s, {peak:.0} MiB: {:.1}x and {:.1}x",
        own.0,
        own.1,
        time / own.0,
        peak / own.1
    );
}

pub fn tracing() {
    let sandbox = Sandbox::tracing();
    let printed = sandbox.output(&format!("watch --kernels -o {FILE} -- {} flood 10", program("traced")));
    let [kernels, time] = [0, 1].map(|word| printed.split(' ').nth(word).unwrap().parse::<f64>().unwrap());
    let (records, lost) = (3.0 * kernels, &sandbox.report()["lost_events"]);
    println!(
        "{:.0} records a second, {lost} lost; {:.0} ns a record on the tracing thread",
        records / 10.0,
        time / records
    );
}
