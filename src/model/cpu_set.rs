//! Sets of CPU numbers, which may have holes.

use std::collections::BTreeSet;

/// Far above any machine, so that a garbled range cannot take long.
const HIGHEST_CPU: u32 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// Adds a list such as `0-3,8`.
    pub fn add_list(&mut self, list: &str) {
        for range in list.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
                self.0.extend(first..=last.min(HIGHEST_CPU));
            }
        }
    }

    /// How many CPUs of this set are in any of the lists; nothing if there are no lists.
    pub fn count_in<'a>(&self, lists: impl Iterator<Item = &'a str>) -> Option<u64> {
        let mut lists: Vec<_> = lists.filter(|list| !list.is_empty()).collect();
        lists.dedup();
        let mut union = CpuSet::default();
        lists.iter().collect::<BTreeSet<_>>().into_iter().for_each(|list| union.add_list(list));
        Some(self.0.intersection(&union.0).count() as u64).filter(|&count| count > 0)
    }
}
