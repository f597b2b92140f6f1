//! The same few threads run, while the others wait for them or have run out of work.

use super::HeldBack;
use crate::diagnose::finding::{Cause, Reason};
use crate::diagnose::names;
use crate::diagnose::shift::{Actor, Shift, Sink, culprits, total, wake_in_vain};
use crate::diagnose::thresholds::{EXPLAINS, HELD_BACK, MOSTLY, NEVER_WAITS, OUT_OF_WORK};
use crate::model::Wait;
use crate::model::text::pool_of;
use crate::model::units::percent;

const ADVICE: &str =
    "Balance the work: use smaller pieces, hand them out as workers become free, and start the largest first.";

fn runners<'a>(shift: &'a Shift) -> Vec<&'a Actor> {
    shift.those(|actor| actor.after.active() >= NEVER_WAITS * actor.after.account.total().max(1.0))
}

/// Under a lock the others run only when its holder does not. Behind a straggler they run beside it.
fn judge(runners: &[&Actor], waiters: &[&Actor]) -> Option<Reason> {
    let others = total(waiters, |waiter| waiter.after.account.running);
    let pauses = total(runners, |runner| runner.after.account.waiting());
    let spun = total(waiters, |waiter| waiter.after.wait(Wait::Spin));
    if runners.is_empty()
        || waiters.is_empty()
        || (spun < OUT_OF_WORK && wake_in_vain(waiters))
        || (others >= OUT_OF_WORK && others < 2.0 * pauses)
    {
        return None;
    }
    let rest = if others < OUT_OF_WORK {
        names::doing(waiters, "has nothing to do", "have nothing to do")
    } else {
        names::doing(waiters, "waits", "wait")
    };
    let busy = |actors: &[&Actor]| {
        percent(
            (total(actors, |actor| actor.after.active())
                / total(actors, |actor| actor.after.account.total()).max(1e-9))
            .min(1.0),
        )
    };
    let evidence = format!(
        "{} busy {} of the time, and the others {}.",
        names::doing(runners, "is", "are"),
        busy(runners),
        busy(waiters)
    );
    let because = format!("{} while {rest}", names::doing(runners, "keeps running", "keep running"));
    Some(Reason::new(Cause::Straggler, "a straggler", because, ADVICE).shown_by([evidence]).blaming(culprits(runners)))
}

fn are_peers(a: &Actor, b: &Actor) -> bool {
    pool_of(&a.thread().name) == pool_of(&b.thread().name)
}

pub fn explain(shift: &Shift) -> Option<Reason> {
    let runners = runners(shift);
    // The idle processes of a pool wait on its pipe. Anywhere else a pipe is a story of its own.
    let is_idle_in_pool = |actor: &Actor| {
        actor.after.account.running < actor.before.account.running / 2.0
            && runners
                .iter()
                .any(|runner| runner.is_worker && are_peers(runner, actor) && runner.thread().pid != actor.thread().pid)
    };
    let waited = |actor: &Actor| {
        let on_pipe = if is_idle_in_pool(actor) { actor.loss(Sink::Waiting(Wait::Pipe)) } else { 0.0 };
        on_pipe
            + [Wait::Lock, Wait::Unknown, Wait::Spin].map(|wait| actor.loss(Sink::Waiting(wait))).iter().sum::<f64>()
    };
    let waiters = shift.those(|actor| {
        actor.is_worker && waited(actor) > 0.1 * actor.before.account.running && actor.after.active() < NEVER_WAITS
    });
    judge(&runners, &waiters).filter(|_| total(&waiters, waited) >= EXPLAINS * shift.lost)
}

/// With no healthy time to compare, only a pool of three or more shows that its work is uneven.
pub fn held_back(shift: &Shift) -> HeldBack {
    let runners = runners(shift);
    let is_peer = |actor: &Actor| runners.iter().any(|runner| are_peers(runner, actor));
    let spins = |actor: &Actor| actor.after.wait(Wait::Spin) >= HELD_BACK;
    let waiters = shift.those(|actor| {
        spins(actor)
            || actor.after.account.running >= 2.0 * OUT_OF_WORK
                && is_peer(actor)
                && actor.after.wait(Wait::Lock) >= MOSTLY
    });
    let could_use = ((runners.len() + waiters.len()) as f64).min(shift.after.capacity());
    // A thread that spins is plainly waiting, so even one is enough.
    let is_held_back = waiters.iter().any(|waiter| spins(waiter))
        || (shift.demand() <= (1.0 - HELD_BACK) * could_use && waiters.len() >= 2 * runners.len());
    Some((judge(&runners, &waiters).filter(|_| is_held_back)?, could_use))
}
