//! The commands that read a recording: `replay`, `report` and `compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;

use super::arguments::{Compare, Report};
use super::destination::{log_beside, newest_recording};
use super::session::{Session, is_interactive};
use crate::model::Mode;
use crate::report::{Comparison, Summary, html};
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
        return report(Report { file, json: false, html: false });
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
    super::print(&if arguments.html { html(&timeline, &summary)? } else { render(&summary, arguments.json)? })
}

pub fn compare(Compare { a, b, json, fail_if_slower }: Compare) -> anyhow::Result<ExitCode> {
    let timelines = [open(Some(a))?.1, open(Some(b))?.1];
    let summaries = timelines.each_ref().map(|timeline| Summary::new(timeline, timeline.damaged_bytes()));
    let comparison = Comparison::new([0, 1].map(|side| (&timelines[side], &summaries[side])));
    let printed = super::print(&render(&comparison, json)?)?;
    let Some(limit) = fail_if_slower else { return Ok(printed) };
    match comparison.slower_than(limit).map_err(anyhow::Error::msg)?.first() {
        Some(change) => anyhow::bail!(
            "B is {:.1}% slower ({}), which is more than {limit}%",
            change.change_percent.unwrap_or_default(),
            change.name
        ),
        None => Ok(printed),
    }
}

fn render(result: &(impl serde::Serialize + ToString), as_json: bool) -> serde_json::Result<String> {
    Ok(if as_json { serde_json::to_string_pretty(result)? + "\n" } else { result.to_string() })
}
