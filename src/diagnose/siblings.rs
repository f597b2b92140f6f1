//! To one rank the others on its node look like other programs. With all of them at hand, that can be put right.

use itertools::Itertools;

use super::finding::{Cause, Reason, amount, cpus};
use super::ranks::Participant;
use super::thresholds::{AT_LIMIT, OVERSUBSCRIBED};
use crate::model::Span;
use crate::timeline::Moment;

const ADVICE: &str = "Start no more ranks on a node, times threads in a rank, than it has CPUs.";

pub fn acquit(all: &mut [Participant]) {
    let nodes = (0..all.len()).filter(|&index| all[index].is_rank).into_group_map_by(|&index| all[index].host);
    for (node, &index) in nodes.values().flat_map(|node| node.iter().map(move |index| (node, index))) {
        let Some(at) = all[index].findings.iter().position(|finding| finding.cause == Cause::CpuContention) else {
            continue;
        };
        let (own, offset) = (all[index].findings[at].span, all[index].offset);
        let span = Span::new(own.start + offset, own.end + offset);
        let total =
            |figure: fn(&Moment) -> Option<f64>| node.iter().map(|&rank| all[rank].mean(span, figure)).sum::<f64>();
        let (used, machine) = (total(|moment| moment.cpus), all[index].mean(span, |moment| moment.machine_cpus));
        if used < AT_LIMIT * machine {
            continue;
        }
        let runnable =
            total(|moment| moment.account.map(|account| moment.workers * (account.running + account.runnable)));
        all[index].findings.remove(at);
        if runnable > OVERSUBSCRIBED * machine {
            let because =
                format!("{} ranks keep {} threads runnable on {}", node.len(), amount(runnable), cpus(machine));
            let reason = Reason::new(Cause::Oversubscription, "oversubscribed", because, ADVICE);
            all[index].findings.push(reason.finding("Its node is", own, 0.0));
        }
    }
}
