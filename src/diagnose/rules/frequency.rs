//! The CPUs stay busy, but their clock falls.

use crate::diagnose::finding::{Cause, Finding, Reason};
use crate::diagnose::period::Period;
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::{DROP, WORKING};
use crate::model::{Id, Metric, Span};

const ADVICE: &str = "Check the cooling, the power limit and the cpufreq governor. Wide vector instructions also lower the clock on some CPUs.";

pub fn find(run: &Run) -> Vec<Finding> {
    let gigahertz = |grid| {
        run.window(grid, &[Id::MACHINE]).values(Id::MACHINE, Metric::Frequency, |stat| Some(stat.mean()? / 1000.0))
    };
    let judge = |drop: crate::diagnose::drops::Drop| {
        // A clock that falls along with the load is only saving power.
        let [before, after] = [&drop.before, &drop.after].map(|spans| Period::new(run.timeline, spans).running());
        let because = format!("its cores went from {:.1} to {:.1} GHz while they stayed busy", drop.high, drop.low);
        let reason = Reason::new(Cause::CpuFrequency, "a falling clock", because, ADVICE);
        (after >= WORKING.max((1.0 - DROP) * before))
            .then(|| reason.finding(&format!("{} the job lost speed to", drop.when()), drop.span, drop.lost))
    };
    run.drops(&gigahertz, Span::new(run.steady.start, run.timeline.end())).into_iter().filter_map(judge).collect()
}
