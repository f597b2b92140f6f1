//! Puts events in order of their starts, in bounded memory: what does not fit goes to a file in sorted runs.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use itertools::Itertools;

use crate::trace::Event;

/// 14 MiB.
const RUN: usize = 1 << 18;
const PIECE: usize = 512;

#[derive(Default)]
pub struct Sorter {
    events: Vec<Event>,
    file: Option<File>,
    runs: usize,
}

/// Calls come before the operations that they launch at the same moment.
fn order(event: &Event) -> (u64, std::cmp::Reverse<u32>) {
    (event.start, std::cmp::Reverse(event.kind.0))
}

impl Sorter {
    pub fn push(&mut self, event: Event) -> io::Result<()> {
        self.events.push(event);
        if self.events.len() == RUN {
            self.events.sort_by_key(order);
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all(bytemuck::cast_slice(&self.events))?;
            self.events.clear();
            self.runs += 1;
        }
        Ok(())
    }

    pub fn for_each(mut self, mut take: impl FnMut(Event)) -> io::Result<()> {
        self.events.sort_by_key(order);
        let failure = std::cell::Cell::new(None);
        let piece = |file: &File, first: usize| {
            let mut events = vec![Event::default(); PIECE];
            let read = file.read_exact_at(bytemuck::cast_slice_mut(&mut events), (first * size_of::<Event>()) as u64);
            read.map(|()| events).map_err(|why| failure.set(Some(why))).unwrap_or_default()
        };
        let mut runs: Vec<Box<dyn Iterator<Item = Event>>> = vec![Box::new(self.events.into_iter())];
        for (file, run) in self.file.iter().cartesian_product(0..self.runs) {
            runs.push(Box::new((run * RUN..(run + 1) * RUN).step_by(PIECE).flat_map(move |first| piece(file, first))));
        }
        runs.into_iter().kmerge_by(|a, b| order(a) < order(b)).for_each(&mut take);
        failure.take().map_or(Ok(()), Err)
    }
}
