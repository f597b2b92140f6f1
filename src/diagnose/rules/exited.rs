//! Fewer workers are alive.

use crate::diagnose::finding::{Cause, Reason, amount};
use crate::diagnose::names;
use crate::diagnose::shift::{Shift, Sink, culprits, total};
use crate::diagnose::thresholds::{HAS_A_PART, MOSTLY};
use crate::model::text::shorten;
use crate::model::{Metric, Process};

const ADVICE: &str = "Check the job's log for workers that crashed. If they ran out of work, split it into smaller pieces so that all finish together.";

pub fn explain(shift: &Shift) -> Option<Reason> {
    if shift.foremost() != Sink::Exited || shift.share(Sink::Exited) < HAS_A_PART {
        return None;
    }
    let (gone, workers) = (shift.losers(Sink::Exited), shift.workers());
    let [before, after] = [
        total(&workers, |worker| worker.before.account.total()),
        total(&workers, |worker| worker.after.account.total()),
    ];
    let because = if gone.is_empty() {
        "fewer short-lived processes are started".to_owned()
    } else {
        names::doing(&gone, "has ended", "have ended")
    };
    let evidence = format!("Workers alive: {} before, {} after.", amount(before), amount(after));
    Some(
        Reason::new(Cause::WorkersExited, "workers that exited", because, ADVICE)
            .shown_by([evidence])
            .shown_by(left_running(shift))
            .blaming(culprits(&gone)),
    )
}

/// Where one of several processes does most of what is left, as in the long tail of a build.
fn left_running(shift: &Shift) -> Option<String> {
    let own = || shift.after.totals.each::<Process>().filter(|(_, process)| process.in_job);
    let (_, process) = own().find(|&(id, _)| shift.after.rate(id, Metric::Cpu) >= MOSTLY * shift.after.running())?;
    (own().count() > 1).then(|| format!("Most of what is left is `{}`.", shorten(&process.command, 240)))
}
