//! The commands that read a recording: `replay` and `report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use super::arguments::Report;
use super::destination::{log_beside, newest_recording};
use super::session::{Session, is_interactive};
use crate::model::Mode;
use crate::report::Summary;
use crate::timeline::Timeline;
use crate::ui::{Context, Dashboard, Theme};

fn open(file: Option<PathBuf>) -> anyhow::Result<(PathBuf, Timeline)> {
    let path = file.map_or_else(newest_recording, Ok)?;
    let timeline = Timeline::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path, timeline))
}

pub fn replay(file: Option<PathBuf>) -> anyhow::Result<ExitCode> {
    if !is_interactive() {
        super::complain("there is no terminal to play it in, so here is its summary");
        return report(Report { file, json: false });
    }
    let (path, timeline) = open(file)?;
    let log = Some(log_beside(&path)).filter(|log| log.is_file() && timeline.job().mode == Mode::Watch);
    let dashboard = Dashboard::new(timeline, Context { log, ..Context::default() }, Theme::from_environment());
    let mut session = Session::start(true)?;
    session.screen.as_ref().context("there is no screen")?.show(dashboard, None);
    session.next();
    Ok(ExitCode::SUCCESS)
}

pub fn report(arguments: Report) -> anyhow::Result<ExitCode> {
    let (_, timeline) = open(arguments.file)?;
    let summary = Summary::new(&timeline, timeline.damaged_bytes());
    super::print(&if arguments.json { serde_json::to_string_pretty(&summary)? + "\n" } else { summary.to_string() })
}
