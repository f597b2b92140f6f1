//! The job keeps far more threads runnable than it has CPUs.

use crate::diagnose::finding::{Cause, Finding, Reason, amount, at, cpus};
use crate::diagnose::names;
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::shift::{Shift, Sink, culprits};
use crate::diagnose::thresholds::{DIP, HARDLY, OVERSUBSCRIBED};
use crate::model::{Id, Metric, WHOLE};
use crate::timeline::Grid;

const ADVICE: &str = "Size the thread pools to the CPUs that the job has, for instance with OMP_NUM_THREADS, and count every process's pool.";

fn reason(shift: &Shift) -> Option<Reason> {
    let (demand, capacity) = (shift.demand(), shift.after.capacity().max(1.0));
    let queued = shift.those(|actor| {
        actor.after.account.runnable > 2.0 * actor.after.account.running && actor.after.active() > HARDLY
    });
    let preempted: f64 = shift
        .actors
        .iter()
        .flat_map(|actor| &actor.threads)
        .map(|&(id, _)| shift.after.each_second(id, Metric::ForcedSwitches))
        .sum();
    let because =
        format!("{} compete for {}, among them {}", amount(demand.round()), cpus(capacity), names::of(&queued));
    let evidence = format!(
        "They were pre-empted {preempted:.0} times a second, and other programs used {}.",
        cpus(shift.after.outside())
    );
    (demand > OVERSUBSCRIBED * capacity).then(|| {
        Reason::new(Cause::Oversubscription, "too many threads", because, ADVICE)
            .shown_by([evidence])
            .blaming(culprits(&queued))
    })
}

pub fn explain(shift: &Shift) -> Option<Reason> {
    reason(shift).filter(|_| shift.foremost() == Sink::Runnable)
}

/// The CPUs stay busy, so there is no drop, and no time is seen to be lost.
pub fn find(run: &Run) -> Option<Finding> {
    let is_crowded = |grid: Grid| {
        let window = run.timeline.window(grid, |key| {
            (key.subject == Id::JOB || key.metric == Metric::RunQueue).then(|| (Id::JOB.key(key.metric), 1.0))
        });
        let crowd = |column| {
            let [running, queued, time] = [Metric::Cpu, Metric::RunQueue, Metric::Sampled]
                .map(|metric| window.stat(Id::JOB, metric, column).amount());
            let capacity = window.stat(Id::JOB, Metric::Capacity, column).mean()? / WHOLE as f64;
            Some(f64::from(running + queued > OVERSUBSCRIBED * capacity.max(1.0) * time))
        };
        (0..grid.columns).map(crowd).collect()
    };
    let span = run.longest_spell(&is_crowded)?;
    let period = Period::new(run.timeline, &[span]);
    let when = if span.start <= run.steady.start + DIP { "the start".to_owned() } else { at(span.start) };
    Some(reason(&Shift::new(run.timeline, &period, &period))?.finding(&format!("From {when} the job has"), span, 0.0))
}
