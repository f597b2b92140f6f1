//! The few functions of the C library that the standard library does not offer.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const CLOCK_BOOTTIME: c_int = 7;
const SIG_SETMASK: c_int = 2;

type SignalSet = [u64; 16];

// SAFETY: these are the C library's signatures on 64-bit Linux. Those marked safe take references or no pointers.
unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &SignalSet, old: &mut SignalSet) -> c_int;
}

/// One that stays loaded for good.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    fn with(path: &str, flags: c_int) -> Option<Self> {
        let path = CString::new(path).ok()?;
        // SAFETY: the path is a C string. Only NVIDIA's libraries are asked for.
        let handle = unsafe { dlopen(path.as_ptr(), flags) };
        (!handle.is_null()).then_some(Self(handle as usize))
    }

    pub fn open(path: &str) -> Option<Self> {
        Self::with(path, RTLD_LAZY)
    }

    pub fn already_loaded(name: &str) -> Option<Self> {
        Self::with(name, RTLD_LAZY | RTLD_NOLOAD)
    }

    /// # Safety
    /// `F` must be the function's own type.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: the handle came from `dlopen`, and the caller vouches for the type.
        unsafe {
            Some(dlsym(self.0 as *mut c_void, name.as_ptr()))
                .filter(|found| !found.is_null())
                .map(|found| std::mem::transmute_copy(&found))
        }
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    atexit(handler);
}

/// The clock of dropoff's recordings.
pub extern "C" fn now() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_BOOTTIME, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// A thread that is started meanwhile never takes a signal that was meant for the program's own.
pub fn with_signals_blocked<T>(act: impl FnOnce() -> T) -> T {
    let mut old = [0; 16];
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut old);
    let result = act();
    pthread_sigmask(SIG_SETMASK, &old, &mut [0; 16]);
    result
}
