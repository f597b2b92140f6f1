//! Sampling stacks, beside `perf record --call-graph dwarf` at the same rate.

use std::time::Instant;

use crate::median;
use crate::support::*;

/// A fixed amount of work in several libraries. It prints how long that took.
const JOB: &str = "import json, re, time, zlib\n\
    data = [{'id': n, 'name': f'item {n}', 'tags': list(range(n % 9))} for n in range(20000)]\n\
    began = time.perf_counter()\n\
    for _ in range(40):\n  text = json.dumps(data)\n  zlib.compress(text.encode())\n  json.loads(text)\n  re.findall(r'\\d+,', text)\n\
    print(time.perf_counter() - began)";

pub fn beside_perf() {
    let sandbox = Sandbox::new();
    sandbox.write("job.py", JOB);
    let job = format!("{} job.py", project_file("target/python/bin/python").display());
    let ways = [
        "",
        "$DROPOFF watch --stacks --force -o own.drop --",
        "perf record -q -e cpu-clock:u -F 199 --call-graph dwarf -o perf.data",
    ];
    let run = |command: &str| succeed(&mut sandbox.shell(command));
    let rounds: Vec<_> =
        (0..11).map(|_| ways.map(|way| run(&format!("{way} {job}")).trim().parse::<f64>().unwrap())).collect();
    let [own, theirs] = [1, 2].map(|way| 100.0 * (median(rounds.iter().map(|times| times[way] / times[0])) - 1.0));
    println!("slowdown, the median of 11: dropoff {own:+.2}%, perf {theirs:+.2}%");
    let [own, theirs] = ["own.drop", "perf.data"].map(|name| sandbox.path(name).metadata().unwrap().len() as f64);
    println!("file: dropoff {own} B, perf {theirs} B: {:.0}x", theirs / own);
    let timed = |command: &str| median((0..5).map(|_| (Instant::now(), run(command)).0.elapsed().as_secs_f64()));
    let [own, theirs] = ["$DROPOFF report own.drop", "perf report --stdio --no-inline -i perf.data"].map(timed);
    println!("report: dropoff {own:.3} s, perf {theirs:.3} s: {:.0}x", theirs / own);
    println!("{}", run("$DROPOFF report own.drop | grep -A6 ^Functions | cut -c1-70"));
    println!(
        "{}",
        run(
            "perf report --stdio --no-children --no-inline -g none --sort sym -i perf.data | grep -v '^#' | grep . | head -5"
        )
    );
}
