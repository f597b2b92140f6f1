//! Folded stacks, as flame graph tools read them: the frames from the thread inwards, and a count of samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::Source;
use crate::model::text::printable;
use crate::model::{Span, Thread};

/// Returns whether the recording has stacks at all.
pub fn write(out: &mut impl Write, source: &Source, span: Span) -> io::Result<bool> {
    let Some(period) = source.timeline.job().stack_period else { return Ok(false) };
    let totals = source.timeline.totals(span);
    let threads: FxHashMap<_, _> =
        totals.each::<Thread>().map(|(_, thread)| (thread.tid, thread.name.as_str())).collect();
    let (calls, mut lines) = (source.timeline.calls(&totals, |_| true), BTreeMap::<_, f64>::new());
    for path in &calls.paths {
        let thread = threads.get(&path.tid).copied().unwrap_or("[short-lived]");
        let frames = source
            .label
            .into_iter()
            .chain([thread])
            .chain(path.frames.iter().map(|&index| calls.functions[index].name.as_str()));
        let line: Vec<_> = frames.map(|name| printable(name).replace(';', ":")).collect();
        *lines.entry(line.join(";")).or_default() += path.running / period.max(1) as f64;
    }
    lines
        .iter()
        .filter(|(_, samples)| **samples >= 0.5)
        .try_for_each(|(line, samples)| writeln!(out, "{line} {samples:.0}"))
        .map(|()| true)
}
