//! All that differs between x86-64 and Arm.

pub use architecture::*;

#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    #[cfg(target_arch = "aarch64")]
    pub lr: u64,
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use super::Registers;

    /// BP, SP and IP, which come in that order.
    pub const MASK: u64 = 0b111 << 6;
    /// `pause`, which is there for spinning and nothing else.
    pub const SPIN_HINTS: [&[u8]; 1] = [&[0xf3, 0x90]];
    pub const INSTRUCTION_STEP: usize = 1;

    impl Registers {
        pub fn sampled(values: &[u64]) -> Option<Self> {
            let &[fp, sp, pc] = values else { return None };
            Some(Self { pc, sp, fp })
        }

        pub fn for_unwinding(self) -> framehop::UnwindRegsNative {
            framehop::UnwindRegsNative::new(self.pc, self.sp, self.fp)
        }
    }

    /// Python's stubs have no unwind tables and, before 3.13, no frame pointer either: only 8 bytes of padding.
    pub fn leave_python_stub(
        registers: &mut framehop::UnwindRegsNative,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<u64> {
        let sp = Some(registers.sp()).filter(|&sp| sp != registers.bp())?;
        let caller = read(sp + 8).ok()?;
        registers.set_sp(sp + 16);
        registers.set_ip(caller);
        Some(caller)
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use super::Registers;

    /// X29, LR, SP and PC, which come in that order.
    pub const MASK: u64 = 0b1111 << 29;
    /// `yield`, `wfe` and `isb`.
    pub const SPIN_HINTS: [&[u8]; 3] =
        [&0xd503_203f_u32.to_le_bytes(), &0xd503_205f_u32.to_le_bytes(), &0xd503_3fdf_u32.to_le_bytes()];
    pub const INSTRUCTION_STEP: usize = 4;

    impl Registers {
        pub fn sampled(values: &[u64]) -> Option<Self> {
            let &[fp, lr, sp, pc] = values else { return None };
            Some(Self { pc, sp, fp, lr })
        }

        pub fn for_unwinding(self) -> framehop::UnwindRegsNative {
            let mask = framehop::aarch64::PtrAuthMask::from_max_known_address(self.sp);
            framehop::UnwindRegsNative::new_with_ptr_auth_mask(mask, self.lr, self.sp, self.fp)
        }
    }

    /// Here Python's stubs keep a frame pointer.
    pub fn leave_python_stub(
        _: &mut framehop::UnwindRegsNative,
        _: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<u64> {
        None
    }
}
