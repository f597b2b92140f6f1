//! Most of the recording went by before the device's first real work.

use crate::diagnose::finding::{Cause, Finding, Reason};
use crate::diagnose::run::Run;
use crate::diagnose::thresholds::DIP;
use crate::model::units::duration;
use crate::model::{Span, seconds};
use crate::timeline::DeviceView;

pub const ADVICE: &str = "Run for longer, so that steady work is most of the recording.";

pub fn find(run: &Run, device: &DeviceView) -> Option<Finding> {
    let first_work = device.device.as_ref()?.1.worked?.start;
    // Until the run is over, the rest may yet be long.
    let is_most =
        !device.is_traced() && run.timeline.outcome().is_some() && first_work > (run.timeline.end() / 2).max(DIP);
    let warmed_up =
        run.timeline.activities(Span::ending(first_work, DIP)).iter().any(|activity| activity.span.end <= first_work);
    let because = format!("starting {} and loading its code took {}", device.label(), duration(first_work as f64));
    (is_most && warmed_up).then(|| {
        Reason::new(Cause::WarmUp, "first-use costs", because, ADVICE).finding(
            "Most of the recording is",
            Span::new(0, first_work),
            seconds(first_work),
        )
    })
}
