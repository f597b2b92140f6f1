//! The built-in kernels: their names, the buffers that they need, and the work that they do.

use super::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    RandomUniform,
    RandomNormal,
    VectorAdd,
    Matmul,
    ColumnMax,
    VortexFused,
    VortexDifferences,
    VortexQuotients,
    VortexSum,
}

/// One call of a kernel, with the arguments that `kernels/prelude.cuh` declares.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub out: Buffer,
    pub inputs: [Buffer; 2],
    pub n: u32,
    pub seed: u32,
    pub scale: f32,
}

/// The elements that a kernel touches in each buffer. An input that it does not take has none.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub out: u64,
    pub inputs: [u64; 2],
}

impl Kernel {
    pub const ALL: [Kernel; 9] = [
        Kernel::RandomUniform,
        Kernel::RandomNormal,
        Kernel::VectorAdd,
        Kernel::Matmul,
        Kernel::ColumnMax,
        Kernel::VortexFused,
        Kernel::VortexDifferences,
        Kernel::VortexQuotients,
        Kernel::VortexSum,
    ];

    /// The kernels index with 32 bits, and a launch is rounded up to whole groups.
    pub const MOST_ELEMENTS: u64 = (1 << 32) - 1024;
    pub const GROUP_SIZE: u32 = 256;

    pub fn name(self) -> &'static str {
        match self {
            Kernel::RandomUniform => "random_uniform",
            Kernel::RandomNormal => "random_normal",
            Kernel::VectorAdd => "vector_add",
            Kernel::Matmul => "matmul",
            Kernel::ColumnMax => "column_max",
            Kernel::VortexFused => "vortex_fused",
            Kernel::VortexDifferences => "vortex_differences",
            Kernel::VortexQuotients => "vortex_quotients",
            Kernel::VortexSum => "vortex_sum",
        }
    }

    pub fn sizes(self, n: u32) -> Sizes {
        let n = u64::from(n);
        let (square, complex_square) = (n * n, (n * n).saturating_mul(2));
        let (out, inputs) = match self {
            Kernel::RandomUniform | Kernel::RandomNormal => (n, [0, 0]),
            Kernel::VectorAdd => (n, [n, n]),
            Kernel::Matmul => (square, [square, square]),
            Kernel::ColumnMax => (n, [square, 0]),
            Kernel::VortexFused => (2 * n, [2 * n, n]),
            Kernel::VortexDifferences => (complex_square, [2 * n, 0]),
            Kernel::VortexQuotients => (complex_square, [complex_square, n]),
            Kernel::VortexSum => (2 * n, [2 * n, complex_square]),
        };
        Sizes { out, inputs }
    }

    /// Groups of [`Self::GROUP_SIZE`] items that a GPU launch needs.
    pub fn groups(self, n: u32) -> u32 {
        match self {
            Kernel::Matmul => n.div_ceil(64).pow(2),
            Kernel::VortexDifferences | Kernel::VortexQuotients => (n * n).div_ceil(Self::GROUP_SIZE),
            _ => n.div_ceil(Self::GROUP_SIZE),
        }
    }

    /// Additions, multiplications and divisions in one launch.
    pub fn flops(self, n: u32) -> f64 {
        let n = f64::from(n);
        match self {
            Kernel::RandomUniform | Kernel::RandomNormal | Kernel::ColumnMax => 0.0,
            Kernel::VectorAdd => n,
            Kernel::Matmul => 2.0 * n * n * n,
            Kernel::VortexFused => 10.0 * n * n,
            Kernel::VortexQuotients => 6.0 * n * n,
            Kernel::VortexDifferences | Kernel::VortexSum => 2.0 * n * n,
        }
    }
}
