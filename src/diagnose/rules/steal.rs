//! The hypervisor takes the CPUs.

use super::HeldBack;
use crate::diagnose::finding::{Cause, Reason, cpus};
use crate::diagnose::period::Period;
use crate::diagnose::shift::Shift;
use crate::diagnose::thresholds::{EXPLAINS, HELD_BACK};
use crate::model::{Id, Metric};

const ADVICE: &str =
    "Move to a dedicated or larger instance. On a burstable one, check whether its CPU credits have run out.";

fn stolen(period: &Period) -> f64 {
    period.rate(Id::MACHINE, Metric::Steal)
}

fn reason(shift: &Shift) -> Reason {
    Reason::new(
        Cause::Steal,
        "the hypervisor",
        format!("it kept {} from this virtual machine", cpus(stolen(shift.after))),
        ADVICE,
    )
}

pub fn explain(shift: &Shift) -> Option<Reason> {
    (stolen(shift.after) - stolen(shift.before) >= EXPLAINS * shift.lost).then(|| reason(shift))
}

pub fn held_back(shift: &Shift) -> HeldBack {
    // Its share of the theft is its share of the machine's work.
    let (running, busy) = (shift.after.running(), shift.after.rate(Id::MACHINE, Metric::Cpu));
    let could_use = running * (1.0 + stolen(shift.after) / busy.max(running));
    (running <= (1.0 - HELD_BACK) * could_use && running > 0.0).then(|| (reason(shift), could_use))
}
