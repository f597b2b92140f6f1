//! Kernels and their launches: the built-in ones, with what they need and do, and users' own.

use std::sync::Arc;

use super::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    RandomUniform,
    RandomNormal,
    VectorAdd,
    VectorCopy,
    Matmul,
    ColumnMax,
    MultiplyAdd,
    ManyRegisters,
    VortexFused,
    VortexDifferences,
    VortexQuotients,
    VortexSum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Cuda,
    Ptx,
    OpenCl,
}

/// A kernel in a user's file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnKernel {
    pub path: String,
    pub language: Language,
    pub text: Arc<str>,
    pub name: String,
    /// Each as `-DNAME=VALUE`.
    pub defines: Vec<String>,
}

impl OwnKernel {
    /// Where its `#include` lines look.
    pub(super) fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or(".", |(folder, _)| folder)
    }

    pub(super) fn did_not_compile(&self, log: &str) -> super::Error {
        let with = if self.defines.is_empty() { String::new() } else { format!(" with {}", self.defines.join(" ")) };
        super::Error::Refused(format!(
            "{} did not compile{with}:\n{}",
            self.path,
            log.trim().lines().take(30).collect::<Vec<_>>().join("\n")
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// With the most registers that an item may use, where a device has such a thing.
    BuiltIn(Kernel, Option<u32>),
    Own(OwnKernel),
}

impl Code {
    pub fn name(&self) -> &str {
        match self {
            Code::BuiltIn(kernel, _) => kernel.name(),
            Code::Own(own) => &own.name,
        }
    }
}

/// Code that a device has loaded, and what it takes to run.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub(super) handle: u64,
    /// For each item.
    pub registers: Option<u32>,
    /// For each group, before any that a launch adds.
    pub shared_bytes: u64,
    pub largest_group: u32,
    /// The size of each parameter, as far as the driver tells.
    pub parameters: Option<Vec<Option<usize>>>,
}

/// Groups (blocks) of items (threads), in up to three dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    pub shared_bytes: u32,
}

impl Shape {
    pub fn linear(groups: u32, group_size: u32) -> Self {
        Self { groups: [groups, 1, 1], group_size: [group_size, 1, 1], shared_bytes: 0 }
    }

    pub fn group_count(&self) -> u64 {
        self.groups.iter().fold(1u64, |count, &side| count.saturating_mul(side.into()))
    }

    pub fn items_each(&self) -> u64 {
        self.group_size.iter().fold(1u64, |count, &side| count.saturating_mul(side.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Buffer(Buffer),
    /// A value's bits.
    Four(u32),
    Eight(u64),
    /// Bytes of OpenCL's local memory.
    Local(u32),
}

/// One call of a built-in kernel, with the arguments that `kernels/prelude.cuh` declares.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub(super) function: u64,
    pub shape: Shape,
    pub out: Buffer,
    pub inputs: [Buffer; 2],
    pub n: u32,
    pub seed: u32,
    pub scale: f32,
}

impl Launch {
    /// In the kernel's usual shape.
    pub fn new(kernel: Kernel, function: &Function, n: u32, out: Buffer, inputs: [Buffer; 2]) -> Self {
        let shape = Shape::linear(kernel.groups(n, Kernel::GROUP_SIZE), Kernel::GROUP_SIZE);
        Self { kernel, function: function.handle, shape, out, inputs, n, seed: 1, scale: 0.1 }
    }

    pub(super) fn arguments(&self) -> [Argument; 6] {
        let [out, a, b] = [self.out, self.inputs[0], self.inputs[1]].map(Argument::Buffer);
        [out, a, b, Argument::Four(self.n), Argument::Four(self.seed), Argument::Four(self.scale.to_bits())]
    }
}

#[derive(Debug)]
pub struct OwnLaunch {
    pub(super) function: u64,
    pub(super) shape: Shape,
    pub(super) arguments: Vec<Argument>,
}

impl OwnLaunch {
    pub const MOST_ARGUMENTS: usize = 64;

    pub fn new(function: &Function, shape: Shape, arguments: Vec<Argument>) -> Box<Self> {
        Box::new(Self { function: function.handle, shape, arguments })
    }
}

/// The elements that a kernel touches in each buffer. An input that it does not take has none.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub out: u64,
    pub inputs: [u64; 2],
}

impl Kernel {
    pub const ALL: [Kernel; 12] = [
        Kernel::RandomUniform,
        Kernel::RandomNormal,
        Kernel::VectorAdd,
        Kernel::VectorCopy,
        Kernel::Matmul,
        Kernel::ColumnMax,
        Kernel::MultiplyAdd,
        Kernel::ManyRegisters,
        Kernel::VortexFused,
        Kernel::VortexDifferences,
        Kernel::VortexQuotients,
        Kernel::VortexSum,
    ];

    /// The kernels index with 32 bits, and a launch is rounded up to whole groups.
    pub const MOST_ELEMENTS: u64 = (1 << 32) - Self::LARGEST_GROUP as u64;
    pub const GROUP_SIZE: u32 = 256;
    pub const LARGEST_GROUP: u32 = 4096;
    /// As in `kernels/chains.cu`.
    pub(super) const CHAINS: usize = 4;
    pub(super) const VALUES: usize = 120;

    pub fn name(self) -> &'static str {
        match self {
            Kernel::RandomUniform => "random_uniform",
            Kernel::RandomNormal => "random_normal",
            Kernel::VectorAdd => "vector_add",
            Kernel::VectorCopy => "vector_copy",
            Kernel::Matmul => "matmul",
            Kernel::ColumnMax => "column_max",
            Kernel::MultiplyAdd => "multiply_add",
            Kernel::ManyRegisters => "many_registers",
            Kernel::VortexFused => "vortex_fused",
            Kernel::VortexDifferences => "vortex_differences",
            Kernel::VortexQuotients => "vortex_quotients",
            Kernel::VortexSum => "vortex_sum",
        }
    }

    /// Its `n` is a number of rounds, and more groups mean more work.
    pub fn is_chain(self) -> bool {
        matches!(self, Kernel::MultiplyAdd | Kernel::ManyRegisters)
    }

    /// Any number of groups can do all its work between them.
    pub fn can_persist(self) -> bool {
        matches!(self, Kernel::VectorAdd | Kernel::VectorCopy | Kernel::MultiplyAdd)
    }

    pub fn sizes(self, n: u32) -> Sizes {
        let n = u64::from(n);
        let (square, complex_square) = (n * n, (n * n).saturating_mul(2));
        let (out, inputs) = match self {
            Kernel::RandomUniform | Kernel::RandomNormal => (n, [0, 0]),
            Kernel::VectorAdd => (n, [n, n]),
            Kernel::VectorCopy => (n, [n, 0]),
            Kernel::Matmul => (square, [square, square]),
            Kernel::ColumnMax => (n, [square, 0]),
            Kernel::MultiplyAdd | Kernel::ManyRegisters => (Self::LARGEST_GROUP.into(), [0, 0]),
            Kernel::VortexFused => (2 * n, [2 * n, n]),
            Kernel::VortexDifferences => (complex_square, [2 * n, 0]),
            Kernel::VortexQuotients => (complex_square, [complex_square, n]),
            Kernel::VortexSum => (2 * n, [2 * n, complex_square]),
        };
        Sizes { out, inputs }
    }

    /// The groups that give each element an item.
    pub fn groups(self, n: u32, group_size: u32) -> u32 {
        match self {
            Kernel::Matmul => n.div_ceil(64).pow(2),
            Kernel::MultiplyAdd | Kernel::ManyRegisters => 1,
            Kernel::VortexDifferences | Kernel::VortexQuotients => (n * n).div_ceil(group_size),
            _ => n.div_ceil(group_size),
        }
    }

    /// Additions, multiplications and divisions in one launch of this many items.
    pub fn flops(self, n: u32, items: u64) -> f64 {
        let n = f64::from(n);
        match self {
            Kernel::RandomUniform | Kernel::RandomNormal | Kernel::ColumnMax | Kernel::VectorCopy => 0.0,
            Kernel::VectorAdd => n,
            Kernel::Matmul => 2.0 * n * n * n,
            Kernel::MultiplyAdd => 2.0 * Self::CHAINS as f64 * n * items as f64,
            Kernel::ManyRegisters => 3.0 * Self::VALUES as f64 * n * items as f64,
            Kernel::VortexFused => 10.0 * n * n,
            Kernel::VortexQuotients => 6.0 * n * n,
            Kernel::VortexDifferences | Kernel::VortexSum => 2.0 * n * n,
        }
    }

    /// The bytes that one launch must read and write at the least.
    pub fn bytes(self, n: u32) -> f64 {
        let Sizes { out, inputs } = self.sizes(n);
        if self.is_chain() { 0.0 } else { 4.0 * (out + inputs[0] + inputs[1]) as f64 }
    }
}
