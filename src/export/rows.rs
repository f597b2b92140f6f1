//! CSV and JSON Lines: one row for each figure, operation, event and finding.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use super::{Sink, Source, describe};
use crate::diagnose::Finding;
use crate::model::text::printable;
use crate::model::{Activity, Id, Key, Machine, Mark, Nanos, Rollup, Span, seconds};
use crate::timeline::Window;

const HEADER: [&str; 10] = ["record", "host", "rank", "start_s", "end_s", "subject", "id", "name", "metric", "value"];

#[derive(Serialize)]
struct Row<'a> {
    record: &'a str,
    host: &'a str,
    rank: Option<u32>,
    start_s: f64,
    end_s: f64,
    subject: &'a str,
    id: &'a str,
    name: &'a str,
    metric: &'a str,
    value: Option<f64>,
}

enum Out<W: Write> {
    Csv(Box<csv::Writer<W>>),
    JsonLines(W),
}

pub struct Rows<W: Write> {
    out: Out<W>,
    host: String,
    rank: Option<u32>,
    offset: Nanos,
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

impl<W: Write> Rows<W> {
    fn new(out: Out<W>) -> Self {
        Self { out, host: String::new(), rank: None, offset: 0 }
    }

    pub fn csv(out: W) -> io::Result<Self> {
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
        writer.write_record(HEADER)?;
        Ok(Self::new(Out::Csv(Box::new(writer))))
    }

    pub fn json_lines(out: W) -> Self {
        Self::new(Out::JsonLines(out))
    }

    fn row(
        &mut self,
        record: &str,
        span: Span,
        [subject, id, name]: [&str; 3],
        metric: &str,
        value: Option<f64>,
    ) -> io::Result<()> {
        let [start_s, end_s] = [span.start, span.end].map(|time| seconds(time + self.offset));
        let row = Row { record, host: &self.host, rank: self.rank, start_s, end_s, subject, id, name, metric, value };
        match &mut self.out {
            Out::Csv(writer) => {
                let [host, id, name, subject] = [row.host, id, name, subject].map(inert);
                writer.serialize(Row { host: &host, id: &id, name: &name, subject: &subject, ..row }).map_err(|why| {
                    match why.into_kind() {
                        csv::ErrorKind::Io(why) => why,
                        other => io::Error::other(format!("{other:?}")),
                    }
                })
            }
            Out::JsonLines(out) => {
                serde_json::to_writer(&mut *out, &row).map_err(io::Error::from).and_then(|()| out.write_all(b"\n"))
            }
        }
    }
}

impl<W: Write> Sink for Rows<W> {
    fn begin(&mut self, source: &Source) -> io::Result<()> {
        self.host = source.timeline.get::<Machine>(Id::MACHINE).unwrap_or_default().host;
        (self.rank, self.offset) = (source.timeline.job().rank.map(|rank| rank.number), source.offset);
        Ok(())
    }

    fn samples(&mut self, source: &Source, window: &Window, keys: &[Key]) -> io::Result<()> {
        let series: Vec<_> =
            keys.iter().map(|key| (key, describe(source.timeline, key.subject), key.metric.with_unit())).collect();
        for column in 0..window.grid.columns {
            for (key, (subject, id, name), (metric, unit)) in &series {
                let stat = window.stat(key.subject, key.metric, column);
                let value = match key.metric.rollup() {
                    Rollup::Sum => stat.sum().or(Some(stat.amount()).filter(|&late| late > 0.0)),
                    Rollup::Level => stat.mean(),
                };
                if let Some(value) = value {
                    let value = if *unit > 1.0 { value.round() / unit } else { (value * 1e3).round() / 1e3 };
                    self.row("sample", window.grid.column(column), [subject, id, name], metric, Some(value))?;
                }
            }
        }
        Ok(())
    }

    fn operation(&mut self, source: &Source, activity: Activity) -> io::Result<()> {
        let [(_, device, name), (.., stream)] =
            [activity.kernel, activity.stream].map(|id| describe(source.timeline, id));
        self.row(
            "operation",
            activity.span,
            [&stream, &device, &name],
            "duration_s",
            Some(seconds(activity.span.length())),
        )
    }

    fn mark(&mut self, _: &Source, mark: &Mark) -> io::Result<()> {
        self.row("event", Span::new(mark.at, mark.at), [mark.kind.label(), "", &mark.text], "", None)
    }

    fn end(&mut self, _: &Source, _: Nanos) -> io::Result<()> {
        (self.host, self.rank, self.offset) = Default::default();
        Ok(())
    }

    fn finding(&mut self, finding: &Finding) -> io::Result<()> {
        let lost = (finding.lost * 1e6).round() / 1e6;
        self.row("finding", finding.span, [&finding.cause.to_string(), "", &finding.summary], "lost_s", Some(lost))
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.out {
            Out::Csv(writer) => writer.flush(),
            Out::JsonLines(out) => out.flush(),
        }
    }
}
