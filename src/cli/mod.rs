//! Arguments, and the wiring of each command.

mod arguments;
mod destination;
mod doctor;
mod inherited;
mod job;
mod launcher;
mod overview;
mod read;
mod run;
mod session;
mod signals;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::model::text::printable;
use crate::workload::profile::{self, Profile};
use arguments::{Arguments, Command};

/// A mistake in what was asked for, as against a failure to do it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command {
        None => overview::show(&arguments.overview),
        Some(Command::Run(arguments)) => run::run(&arguments),
        Some(Command::Watch(arguments)) => watch::watch(&arguments),
        Some(Command::Replay { file }) => read::replay(file),
        Some(Command::Report(arguments)) => read::report(arguments),
        Some(Command::Compare(arguments)) => read::compare(arguments),
        Some(Command::Profiles { name }) => profiles(name.as_deref()),
        Some(Command::Doctor { self_test }) => doctor::doctor(self_test),
    };
    result.unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(if error.is::<UsageError>() || error.is::<profile::Error>() { 2 } else { 1 })
    })
}

fn profiles(name: Option<&str>) -> anyhow::Result<ExitCode> {
    let Some(name) = name else {
        let width = Profile::built_in().map(|profile| profile.name.len()).max().unwrap_or(0);
        let lines: String = Profile::built_in()
            .map(|profile| format!("{:width$}  {}\n", profile.name, profile.description()))
            .collect();
        return print(&format!(
            "{lines}\nRun one with `dropoff run NAME`. Copy one with `dropoff profiles NAME > mine.toml`.\n"
        ));
    };
    let (names, found): (Vec<_>, _) = (
        Profile::built_in().map(|profile| profile.name).collect(),
        Profile::built_in().find(|profile| profile.name == name),
    );
    let advice = || crate::model::text::suggest(name, names.iter().map(String::as_str));
    print(&found.ok_or_else(|| UsageError(format!("there is no built-in profile `{name}`; {}", advice())))?.text)
}

/// Writes to standard output. A reader that has had enough is no failure.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    let mut output = std::io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::anyhow!("cannot write the output: {error}"))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes to standard error, if that still exists.
fn complain(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "dropoff: {}", lines.join("\n"));
}
