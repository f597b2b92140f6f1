//! NVIDIA GPUs, through a driver that is loaded at run time.

mod driver;
mod stream;

use std::sync::{Arc, OnceLock};

use super::{Device, Kernel, Result, Stream};
use crate::model::{self, Clock};
use driver::{Context, Function, Gpu};

const PTX: &str = concat!(include_str!("../../../kernels/kernels.ptx"), "\0");

pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    let open =
        |gpu: Gpu| Ok(Arc::new(Cuda { description: describe(gpu)?, gpu, loaded: OnceLock::new() }) as Arc<dyn Device>);
    driver::start()?.into_iter().map(open).collect()
}

fn describe(gpu: Gpu) -> Result<model::Device> {
    Ok(model::Device {
        index: gpu.ordinal.to_string(),
        name: gpu.name()?,
        backend: "cuda".to_owned(),
        uuid: gpu.uuid().ok(),
        memory: Some(gpu.total_memory()?),
        ..Default::default()
    })
}

/// A context with every kernel loaded, so that none is compiled while it is being timed.
struct Loaded {
    context: Context,
    functions: Vec<Function>,
}

struct Cuda {
    gpu: Gpu,
    description: model::Device,
    loaded: OnceLock<Result<Arc<Loaded>>>,
}

impl Cuda {
    /// Also makes the context current on the calling thread.
    fn enter(&self) -> Result<Arc<Loaded>> {
        let load = || {
            let context = self.gpu.retain_context()?;
            context.make_current()?;
            Ok(Arc::new(Loaded { context, functions: driver::load(PTX, &Kernel::ALL.map(Kernel::name))? }))
        };
        let loaded = self.loaded.get_or_init(load).clone()?;
        loaded.context.make_current().map(|()| loaded)
    }
}

impl Device for Cuda {
    fn describe(&self) -> model::Device {
        self.description.clone()
    }

    fn free_memory(&self) -> Result<u64> {
        self.enter().and_then(|_| driver::free_memory())
    }

    fn stream(&self, _name: &str, clock: Clock) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CudaStream::new(self.gpu, self.enter()?, clock)?))
    }
}
