//! Sampled stacks in the report.

use std::fmt::{Formatter, Result};

use serde::Serialize;
use serde_json::{Map, Value};

use super::conclusions::time;
use super::summary::{Place, Summary};
use super::table;
use super::text::{ROWS, more};
use crate::model::text::{brief, shorten};
use crate::model::units::percent;
use crate::timeline::{CUT, Calls, FunctionTotals};

#[derive(Serialize)]
pub struct Function {
    #[serde(flatten)]
    pub place: Place,
    pub name: String,
    pub module: String,
    pub self_s: f64,
    pub total_s: f64,
    pub self_error_s: f64,
    pub total_error_s: f64,
    pub blocked_s: f64,
    pub callers: Map<String, Value>,
    pub callees: Map<String, Value>,
}

fn seconds(nanos: f64) -> f64 {
    (nanos / 1e3).round() / 1e6
}

/// The longest in their own code first.
pub fn list(calls: &Calls, place: &Place) -> Vec<Function> {
    let by_name = |times: &std::collections::BTreeMap<usize, f64>| {
        calls.named(times).into_iter().map(|(name, time)| (name.to_owned(), seconds(time).into())).collect()
    };
    let function = |totals: &'_ FunctionTotals| Function {
        place: place.clone(),
        name: totals.name.clone(),
        module: totals.module.clone(),
        self_s: seconds(totals.own),
        total_s: seconds(totals.total),
        self_error_s: seconds(calls.error(totals.own)),
        total_error_s: seconds(calls.error(totals.total)),
        blocked_s: seconds(totals.blocked),
        callers: by_name(&totals.callers),
        callees: by_name(&totals.callees),
    };
    let mut all: Vec<_> = calls.functions.iter().map(function).collect();
    sort(&mut all);
    all
}

pub fn sort(functions: &mut [Function]) {
    functions.sort_by(|a, b| b.self_s.total_cmp(&a.self_s).then(b.total_s.total_cmp(&a.total_s)));
}

/// How the hottest function's total stands to its main caller's.
pub fn conclusion(functions: &[Function]) -> Option<String> {
    let callee = functions.first()?;
    let mut callers = callee.callers.iter().filter_map(|(name, share)| Some((name, share.as_f64()?)));
    let (name, _) = callers.next()?;
    let caller = functions.iter().find(|function| function.name == *name)?;
    let [own, theirs] = [callee, caller].map(|function| {
        format!("{} ({} ± {})", brief(&function.name), time(function.total_s), time(function.total_error_s))
    });
    let others: Vec<_> = callers.take(3).map(|(name, share)| format!("{} ({})", brief(name), time(share))).collect();
    Some(match (callee.total_s > caller.total_s, others.is_empty()) {
        (_, true) => format!("{own} has one caller, {theirs}, and cannot exceed it."),
        (true, _) => {
            format!("{own} exceeds its main caller, {theirs}, because it is also called by {}.", others.join(" and "))
        }
        (false, _) => format!("{own} is called mostly by {theirs}, and also by {}.", others.join(" and ")),
    })
}

impl Summary {
    pub(super) fn functions(&self, out: &mut Formatter) -> Result {
        let running: Vec<_> = self.functions.iter().filter(|function| function.self_s > 0.0).collect();
        let whole: f64 = running.iter().map(|function| function.self_s).sum();
        if running.is_empty() {
            return Ok(());
        }
        let rows = running.iter().take(ROWS).map(|function| {
            let caller = |(name, share): (&String, &Value)| {
                format!("{} {}", shorten(&brief(name), 18), percent(share.as_f64().unwrap_or(0.0) / function.total_s))
            };
            vec![
                shorten(&self.placed(&brief(&function.name), &function.place), 36),
                time(function.self_s),
                time(function.self_error_s),
                percent(function.self_s / whole),
                time(function.total_s),
                function.callers.iter().take(2).map(caller).collect::<Vec<_>>().join(", "),
            ]
        });
        write!(out, "\nFunctions\n{}", table(&["<name", "self", "error", "share", "total", "<called by"], rows))?;
        more(out, running.len(), ROWS)?;
        let cut: f64 =
            self.functions.iter().filter(|function| function.name == CUT).map(|function| function.total_s).sum();
        if cut > whole / 100.0 {
            writeln!(
                out,
                "  {} of the stacks are truncated, so their outer functions' totals are too low",
                percent(cut / whole)
            )?;
        }
        Ok(())
    }
}
