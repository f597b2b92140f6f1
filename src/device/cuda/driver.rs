//! The foreign boundary: each driver call that is used, with its result turned into our error.
//!
//! cudarc's safe layer is not used, because it adds events and waits to every launch and defers
//! errors to unrelated calls. Handles are plain copies; `stream` destroys what it creates.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use crate::device::{Error, Kernel, Launch, PoolUsage, Result};

/// The committed PTX comes from the compiler of CUDA 12.0. Every function used here is older.
const OLDEST_DRIVER: i32 = 12_000;

/// Calls the driver. cudarc panics on a missing symbol, so each is looked up once beforehand.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        static PRESENT: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        if *PRESENT.get_or_init(|| has_symbol(stringify!($name))) {
            // SAFETY: every use passes handles that the driver gave out and pointers that are
            // valid for the call. Memory that the device touches later is noted where it is passed.
            check(stringify!($name), unsafe { sys::$name($($argument),*) })
        } else {
            Err(Error::Unavailable(format!("the CUDA driver lacks {}; update it", stringify!($name))))
        }
    }};
}

/// Calls a function whose first argument receives the result.
macro_rules! fetch {
    ($initial:expr, $name:ident($($argument:expr),*)) => {{
        let mut value = $initial;
        call!($name(&mut value $(, $argument)*)).map(|()| value)
    }};
}

fn has_symbol(name: &str) -> bool {
    // SAFETY: `start` has seen that the library loads, and the address is never used.
    unsafe { sys::culib().get::<*const c_void>(name.as_bytes()).is_ok() }
}

fn check(call: &str, result: CUresult) -> Result<()> {
    let code = result as u32;
    let unavailable = |why: &str| Error::Unavailable(why.to_owned());
    Err(match code {
        0 => return Ok(()),
        2 => Error::OutOfMemory(0),
        34 => {
            unavailable("only the CUDA toolkit's stub driver was found; take its `stubs` folder out of LD_LIBRARY_PATH")
        }
        46 => unavailable("the GPU is in exclusive mode and another process has it"),
        100 => unavailable("the CUDA driver found no GPU; check CUDA_VISIBLE_DEVICES"),
        803 | 804 => unavailable("the CUDA library does not match the kernel's driver; reboot or reinstall it"),
        214 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911 | 999 => {
            Error::Lost(describe(call, code, result))
        }
        _ => Error::Failed(describe(call, code, result)),
    })
}

fn describe(call: &str, code: u32, result: CUresult) -> String {
    let mut text: *const c_char = std::ptr::null();
    // SAFETY: the driver stores a pointer to a static string, or null for a code that it does not know.
    let text = unsafe {
        if has_symbol("cuGetErrorString") {
            let _ = sys::cuGetErrorString(result, &mut text);
        }
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    format!("{call} failed with CUDA error {code}: {}", text.to_string_lossy())
}

fn text_of(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn start() -> Result<Vec<Gpu>> {
    // SAFETY: this runs the initialisers of the system's CUDA driver, as any CUDA program does.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Unavailable("no CUDA driver (libcuda.so.1) is installed".to_owned()));
    }
    call!(cuInit(0)).map_err(|error| match error {
        Error::Lost(why) => Error::Unavailable(why),
        other => other,
    })?;
    let version = fetch!(0, cuDriverGetVersion())?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::Unavailable(format!(
            "the driver supports CUDA {major}.{minor}; update it to 12.0 (R525) or later"
        )));
    }
    let count = fetch!(0, cuDeviceGetCount())?;
    if count == 0 {
        check("cuDeviceGetCount", CUresult::CUDA_ERROR_NO_DEVICE)?;
    }
    (0..count).map(|ordinal| Ok(Gpu { ordinal, handle: fetch!(0, cuDeviceGet(ordinal))? })).collect()
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub ordinal: i32,
    handle: sys::CUdevice,
}

impl Gpu {
    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.handle)).map(|()| text_of(&name))
    }

    /// As NVML writes it.
    pub fn uuid(self) -> Result<String> {
        let uuid = fetch!(sys::CUuuid { bytes: [0; 16] }, cuDeviceGetUuid_v2(self.handle))?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(uuid.bytes)));
        Ok(format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]))
    }

    pub fn total_memory(self) -> Result<u64> {
        fetch!(0, cuDeviceTotalMem_v2(self.handle)).map(|bytes| bytes as u64)
    }

    pub fn retain_context(self) -> Result<Context> {
        fetch!(null_mut(), cuDevicePrimaryCtxRetain(self.handle)).map(Context).map_err(|error| match error {
            Error::OutOfMemory(_) => Error::Unavailable("the GPU's memory is too full to start on it".to_owned()),
            other => other,
        })
    }

    /// A pool that keeps what is freed, or nothing on a GPU that has no pools.
    pub fn create_pool(self) -> Result<Option<MemoryPool>> {
        let supported = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        if fetch!(0, cuDeviceGetAttribute(supported, self.handle))? == 0 {
            return Ok(None);
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: self.ordinal,
            },
            win32SecurityAttributes: null_mut(),
            maxSize: 0,
            usage: 0,
            reserved: [0; 54],
        };
        let pool = fetch!(null_mut(), cuMemPoolCreate(&properties))?;
        // By default a pool gives its free memory back at every synchronisation.
        let (threshold, mut keep_all) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast())).map(|()| Some(MemoryPool(pool)))
    }
}

/// A primary context, retained until the process ends.
#[derive(Clone, Copy)]
pub struct Context(sys::CUcontext);

#[derive(Clone, Copy)]
pub struct Function(sys::CUfunction);

// SAFETY: the driver lets any thread use a context and the functions loaded in it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}
// SAFETY: as above.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Context {
    pub fn make_current(self) -> Result<()> {
        call!(cuCtxSetCurrent(self.0))
    }
}

/// Compiles NUL-terminated PTX in the current context and loads the named kernels.
pub fn load(ptx: &str, names: &[&str]) -> Result<Vec<Function>> {
    let mut log = [0u8; 4096];
    let mut options =
        [sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER, sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
    let module =
        fetch!(null_mut(), cuModuleLoadDataEx(ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
            .map_err(|error| Error::Failed(format!("the kernels did not load: {error} {}", text_of(&log))))?;
    let function = |name: &&str| {
        let name = CString::new(*name).unwrap_or_default();
        fetch!(null_mut(), cuModuleGetFunction(module, name.as_ptr())).map(Function)
    };
    names.iter().map(function).collect()
}

pub fn free_memory() -> Result<u64> {
    let mut total = 0;
    fetch!(0, cuMemGetInfo_v2(&mut total)).map(|free| free as u64)
}

pub fn allocate_raw(bytes: u64) -> Result<u64> {
    fetch!(0, cuMemAlloc_v2(bytes as usize))
}

pub fn free_raw(address: u64) -> Result<()> {
    call!(cuMemFree_v2(address))
}

#[derive(Clone, Copy)]
pub struct MemoryPool(sys::CUmemoryPool);

impl MemoryPool {
    pub fn allocate(self, bytes: u64, queue: Queue) -> Result<u64> {
        fetch!(0, cuMemAllocFromPoolAsync(bytes as usize, self.0, queue.0))
    }

    pub fn usage(self) -> Result<PoolUsage> {
        let read = |attribute| {
            let mut bytes = 0u64;
            call!(cuMemPoolGetAttribute(self.0, attribute, (&raw mut bytes).cast())).map(|()| bytes)
        };
        Ok(PoolUsage {
            used: read(sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            reserved: read(sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
        })
    }

    pub fn trim(self) -> Result<()> {
        call!(cuMemPoolTrimTo(self.0, 0))
    }

    pub fn destroy(self) -> Result<()> {
        call!(cuMemPoolDestroy(self.0))
    }
}

/// Page-locked host memory, without which a copy is not asynchronous. Only the device touches it.
#[derive(Clone, Copy)]
pub struct Pinned {
    address: *mut c_void,
    pub bytes: u64,
}

impl Pinned {
    pub fn allocate(bytes: u64) -> Result<Self> {
        fetch!(null_mut(), cuMemHostAlloc(bytes as usize, 0)).map(|address| Self { address, bytes })
    }

    pub fn free(self) -> Result<()> {
        call!(cuMemFreeHost(self.address))
    }
}

#[derive(Clone, Copy)]
pub struct Queue(sys::CUstream);

impl Queue {
    pub fn create() -> Result<Self> {
        fetch!(null_mut(), cuStreamCreate(sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)).map(Self)
    }

    /// The launch's buffers must have the sizes that its kernel declares.
    pub fn launch(self, function: Function, mut launch: Launch) -> Result<()> {
        let mut arguments: [*mut c_void; 6] = [
            (&raw mut launch.out.handle).cast(),
            (&raw mut launch.inputs[0].handle).cast(),
            (&raw mut launch.inputs[1].handle).cast(),
            (&raw mut launch.n).cast(),
            (&raw mut launch.seed).cast(),
            (&raw mut launch.scale).cast(),
        ];
        let (groups, size) = (launch.kernel.groups(launch.n), Kernel::GROUP_SIZE);
        call!(cuLaunchKernel(function.0, groups, 1, 1, size, 1, 1, 0, self.0, arguments.as_mut_ptr(), null_mut()))
    }

    /// `from` must not be freed until the copy has finished.
    pub fn upload(self, to: u64, from: Pinned, bytes: u64) -> Result<()> {
        call!(cuMemcpyHtoDAsync_v2(to, from.address, bytes.min(from.bytes) as usize, self.0))
    }

    /// `to` must not be freed until the copy has finished.
    pub fn download(self, to: Pinned, from: u64, bytes: u64) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(to.address, from, bytes.min(to.bytes) as usize, self.0))
    }

    pub fn clear(self, address: u64, bytes: u64) -> Result<()> {
        call!(cuMemsetD8Async(address, 0, bytes as usize, self.0))
    }

    pub fn free(self, address: u64) -> Result<()> {
        call!(cuMemFreeAsync(address, self.0))
    }

    pub fn synchronise(self) -> Result<()> {
        call!(cuStreamSynchronize(self.0))
    }

    pub fn read(self, address: u64, into: &mut [f32]) -> Result<()> {
        self.synchronise()?;
        call!(cuMemcpyDtoH_v2(into.as_mut_ptr().cast(), address, size_of_val(into)))
    }

    pub fn destroy(self) -> Result<()> {
        call!(cuStreamDestroy_v2(self.0))
    }
}

#[derive(Clone, Copy)]
pub struct Event(sys::CUevent);

impl Event {
    pub fn create() -> Result<Self> {
        fetch!(null_mut(), cuEventCreate(sys::CUevent_flags::CU_EVENT_DEFAULT as u32)).map(Self)
    }

    pub fn record(self, queue: Queue) -> Result<()> {
        call!(cuEventRecord(self.0, queue.0))
    }

    /// Nanoseconds from `earlier` to this event, which may be negative; nothing until both have happened.
    pub fn since(self, earlier: Event) -> Result<Option<f64>> {
        if !self.has_happened()? {
            return Ok(None);
        }
        fetch!(0f32, cuEventElapsedTime(earlier.0, self.0)).map(|milliseconds| Some(f64::from(milliseconds) * 1e6))
    }

    pub fn has_happened(self) -> Result<bool> {
        // SAFETY: the event came from `create`, and every driver that has that has this.
        match unsafe { sys::cuEventQuery(self.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        }
    }

    pub fn destroy(self) -> Result<()> {
        call!(cuEventDestroy_v2(self.0))
    }
}
