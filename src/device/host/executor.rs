//! The thread behind a host stream. It owns the stream's memory and does the work in order.

use std::time::Duration;

use crossbeam_channel::Sender;
use rustc_hash::FxHashMap;

use super::kernels::{self, Cores};
use super::mailbox::Mailbox;
use crate::device::{Buffer, Error, Launch, Operation, Result};
use crate::model::{Clock, Span};

pub enum Command {
    Adopt(u64, Vec<f32>),
    Release(u64),
    Run(Operation),
    Read(u64, Sender<Vec<f32>>),
    End,
}

struct Memory {
    cores: Cores,
    blocks: FxHashMap<u64, Vec<f32>>,
    /// The other end of uploads and downloads.
    staging: Vec<f32>,
}

pub fn serve(queue: &Mailbox<Command>, done: &Mailbox<Result<Span>>, cores: u32, clock: Clock) {
    let mut memory = Memory { cores: Cores::new(cores), blocks: FxHashMap::default(), staging: Vec::new() };
    while let Some(command) = queue.take(Duration::MAX) {
        match command {
            Command::End => break,
            Command::Adopt(handle, block) => drop(memory.blocks.insert(handle, block)),
            Command::Release(handle) => drop(memory.blocks.remove(&handle)),
            Command::Read(handle, reply) => drop(reply.send(memory.blocks.get(&handle).cloned().unwrap_or_default())),
            Command::Run(operation) => {
                let start = clock.now();
                let ran = memory.run(operation).map(|()| Span::new(start, clock.now()));
                done.post(
                    ran.ok_or_else(|| Error::Failed("an operation names a freed or too small buffer".to_owned())),
                );
            }
        }
    }
}

impl Memory {
    fn run(&mut self, operation: Operation) -> Option<()> {
        match operation {
            Operation::Kernel(launch) => self.launch(launch),
            Operation::Own(_) => None,
            Operation::Memset(buffer) => self.blocks.get_mut(&buffer.handle).map(|block| block.fill(0.0)),
            Operation::Upload(buffer, _) => {
                self.with_staging(buffer).map(|(block, staging)| block.copy_from_slice(staging))
            }
            Operation::Download(buffer, _) => {
                self.with_staging(buffer).map(|(block, staging)| staging.copy_from_slice(block))
            }
        }
    }

    fn with_staging(&mut self, buffer: Buffer) -> Option<(&mut [f32], &mut [f32])> {
        let block = self.blocks.get_mut(&buffer.handle)?;
        let length = block.len();
        self.staging.resize(length.max(self.staging.len()), 0.0);
        Some((block, &mut self.staging[..length]))
    }

    fn launch(&mut self, launch: Launch) -> Option<()> {
        let sizes = launch.kernel.sizes(launch.n);
        let mut out = std::mem::take(self.blocks.get_mut(&launch.out.handle)?);
        let input = |index: usize| match sizes.inputs[index] as usize {
            0 => Some(&[][..]),
            length => self.blocks.get(&launch.inputs[index].handle)?.get(..length),
        };
        let buffers = out.get_mut(..sizes.out as usize).zip(input(0).zip(input(1)));
        let ran = buffers.map(|(out, (a, b))| kernels::run(&launch, &self.cores, out, a, b));
        self.blocks.insert(launch.out.handle, out);
        ran
    }
}
