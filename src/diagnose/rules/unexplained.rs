//! A real drop that no rule accounts for.

use crate::diagnose::finding::{Cause, Reason};
use crate::diagnose::names;
use crate::diagnose::shift::{Shift, Sink, culprits};
use crate::model::Wait;

pub fn explain(shift: &Shift) -> Reason {
    let sink = shift.foremost();
    let (state, advice) = match sink {
        Sink::Runnable => (
            "for a CPU, though no limit or neighbour is seen",
            "Record from the host, if this is a container: a limit or a program out of sight may be taking the CPUs.",
        ),
        Sink::Waiting(Wait::Device) => {
            ("on a device", "Record where the device's driver can be read; `dropoff doctor` says what is missing.")
        }
        Sink::Waiting(Wait::Child) => {
            ("for children too brief to be seen", "Record with `--interval 10ms`, so that the children are sampled.")
        }
        _ => (
            "on something that could not be told",
            "Record as the job's own user with `dropoff watch -- COMMAND`, which can read its system calls, and with `--interval 20ms`.",
        ),
    };
    let losers = shift.losers(sink);
    Reason::new(
        Cause::Unexplained,
        "a cause that the recording does not show",
        format!("{} {state}", names::doing(&losers, "waits", "wait")),
        advice,
    )
    .blaming(culprits(&losers))
}
