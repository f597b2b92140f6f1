//! A user's CUDA source, compiled by NVRTC, and the kernels in the PTX that comes of it.

use cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts, sys};

use crate::device::{Error, OwnKernel, Result};
use crate::model::text::suggest;

pub fn compile(own: &OwnKernel, (major, minor): (u32, u32)) -> Result<String> {
    // SAFETY: this runs the initialisers of NVIDIA's compiler library, as any user of it does.
    if !unsafe { sys::is_culib_present() } {
        let remedy =
            "put the CUDA toolkit's lib64 in LD_LIBRARY_PATH, or compile it with `nvcc -ptx` and name the .ptx file";
        return Err(Error::Unavailable(format!("{} needs NVIDIA's compiler library (libnvrtc); {remedy}", own.path)));
    }
    let attempt = |target: Option<String>| {
        let options = own.defines.iter().cloned().chain(target).chain([format!("-I{}", own.folder())]).collect();
        compile_ptx_with_opts(
            &*own.text,
            CompileOptions { name: Some(own.path.clone()), options, ..CompileOptions::default() },
        )
    };
    let compiled = match attempt(Some(format!("--gpu-architecture=compute_{major}{minor}"))) {
        // A compiler that is older than the GPU can still make PTX for it.
        Err(CompileError::CompileError { nvrtc, .. }) if nvrtc.0 == sys::nvrtcResult::NVRTC_ERROR_INVALID_OPTION => {
            attempt(None)
        }
        result => result,
    };
    compiled.map(|ptx| ptx.to_src()).map_err(|error| match error {
        CompileError::CompileError { log, .. } => own.did_not_compile(&log.to_string_lossy()),
        other => Error::Failed(format!("NVRTC failed on {}: {other:?}", own.path)),
    })
}

/// The entry for a kernel, whose name C++ may have mangled, and the sizes of its parameters.
pub fn entry(own: &OwnKernel, ptx: &str) -> Result<(String, Vec<Option<usize>>)> {
    let entries: Vec<_> =
        ptx.split(".entry").skip(1).filter_map(|rest| rest.split_once(')')?.0.split_once('(')).collect();
    let mangled = format!("_Z{}{}", own.name.len(), own.name);
    let Some((name, parameters)) =
        entries.iter().find(|(name, _)| name.trim() == own.name || name.trim().starts_with(&mangled))
    else {
        let advice = suggest(&own.name, entries.iter().map(|(name, _)| name.trim()));
        return Err(Error::Refused(format!("{} has no kernel `{}`; {advice}", own.path, own.name)));
    };
    let size = |parameter: &str| {
        let kind = parameter.split_whitespace().nth(1)?;
        kind.get(2..)?.parse::<usize>().ok().map(|bits| bits / 8)
    };
    Ok((
        name.trim().to_owned(),
        parameters.split(',').filter(|parameter| parameter.contains(".param")).map(size).collect(),
    ))
}
