//! Real programs with a planted fault, or with none, and how the diagnosis does on one.

use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use super::build::{java_classes, mpi_program, openmp_program, program, rust_program};
use super::{Json, Running, Sandbox, as_root, project_file, succeed};

pub const HEALTHY: &str = "none";

/// A line of `tests/cases.txt`.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub expected: &'static str,
    flags: &'static str,
    pub script: &'static str,
    /// It was written after the rules were settled.
    pub is_held_out: bool,
}

pub fn cases() -> Vec<Case> {
    let (development, held_out) = include_str!("../../cases.txt").split_once("# Held out").unwrap_or_default();
    let parse = |text: &'static str, is_held_out| {
        let fields = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.splitn(3, '|').map(str::trim).collect::<Vec<_>>());
        fields.filter(|fields| fields.len() == 3).map(move |fields| Case {
            expected: fields[0],
            flags: fields[1],
            script: fields[2],
            is_held_out,
        })
    };
    parse(development, false).chain(parse(held_out, true)).collect()
}

pub struct Score {
    pub found: String,
    /// For a sudden fault that was named: how much later than the truth its onset was placed.
    pub onset_error: Option<f64>,
    pub report: Value,
}

impl Case {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|given| given == flag)
    }

    /// Runs the case on two CPUs, leaving the recording at `path` and what it printed beside it.
    pub fn record(&self, sandbox: &Sandbox, path: &Path, preload: &str) {
        let (programs, prelude) = (project_file("tests/programs"), include_str!("../../programs/case_prelude.sh"));
        let shell = |script: &str| {
            let mut command = sandbox.command("taskset");
            command
                .args(["-c", &two_cpus(), "bash", "-c", script])
                .env("DROPOFF", super::BINARY)
                .env("PRELOAD", preload);
            command
                .env("PROGRAMS", &programs)
                .env("C", program("planted"))
                .env("OPENMP", openmp_program())
                .env("RUST", rust_program("planted"))
                .env("RANKS", mpi_program())
                .env("MPIRUN", super::cluster::MPIRUN)
                .env("OPTIONS", if self.has("stacks") { "--stacks" } else { "" })
                .env("CLASSES", java_classes())
                .env("ROOT", as_root());
            command
        };
        let (before, job) = self.script.split_once(" ==> ").unwrap_or((":", self.script));
        let load = self
            .has("loaded")
            .then(|| Running::when_ready(&mut shell(&format!("exec {} 4 4 60 0.2", program("pool")))));
        let watch = r#"LD_PRELOAD=$PRELOAD "$DROPOFF" watch $OPTIONS --force -o "$RECORDING" -- env -u LD_PRELOAD bash -c "$JOB"; wait"#;
        let mut command = shell(&format!("{prelude}\n{before}\n{watch}"));
        let printed =
            succeed(command.env("JOB", format!("{prelude}\n{job}")).env("RECORDING", path).stderr(Stdio::null()));
        std::fs::write(path.with_extension("txt"), printed).unwrap();
        drop(load);
    }

    pub fn score(&self, sandbox: &Sandbox, path: &Path) -> Score {
        let report: Value = serde_json::from_str(&succeed(sandbox.dropoff("report --json").arg(path))).unwrap();
        let found = report["findings"][0]["cause"].as_str().unwrap_or(HEALTHY).to_owned();
        let printed = std::fs::read_to_string(path.with_extension("txt")).unwrap();
        let onset = printed.lines().rev().find_map(|line| line.strip_prefix("onset ")?.parse::<f64>().ok());
        let started =
            report["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64 / 1e3;
        let onset_error = onset
            .filter(|_| self.has("sudden") && found == self.expected)
            .map(|onset| report["findings"][0]["start_s"].number() - (onset - started));
        Score { found, onset_error, report }
    }
}

/// The cases mean the same on a machine of any size.
fn two_cpus() -> String {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .take(2)
        .map(|cpu| cpu.to_string())
        .collect::<Vec<_>>()
        .join(",")
}
