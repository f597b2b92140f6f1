//! Finds the CUPTI that goes with the program. It comes with a toolkit or a wheel, and not with the driver.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::path::{Path, PathBuf};

use crate::cupti::Cupti;
use crate::system::Library;

/// Where it lies, from a folder of Python packages and from the root of a toolkit or conda environment.
const IN_PACKAGES: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
const IN_TOOLKIT: [&str; 5] =
    ["extras/CUPTI/lib64", "lib64", "lib", "targets/x86_64-linux/lib", "targets/sbsa-linux/lib"];

pub fn driver() -> Option<Library> {
    ["libcuda.so.1", "libcuda.so"].into_iter().find_map(Library::already_loaded)
}

pub fn cupti() -> Result<Cupti, String> {
    if let Ok(path) = std::env::var("DROPOFF_CUPTI") {
        return Cupti::new(
            Library::open(&path).ok_or_else(|| format!("DROPOFF_CUPTI names {path}, which cannot be loaded"))?,
            path,
        );
    }
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let loaded: BTreeSet<_> = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
    let named = |prefix| {
        loaded.iter().find(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix)))
    };
    let open = |path: &Path| path.to_str().and_then(|path| Some((Library::open(path)?, path.to_owned())));
    let runtime = named("libcudart.so.");
    let found = named("libcupti.so").and_then(|path| open(path)).or_else(|| {
        let folders = folders(runtime.copied(), &loaded);
        let names = majors(runtime.copied())
            .into_iter()
            .map(|major| format!("libcupti.so.{}", if major == 11 { "11.8".to_owned() } else { major.to_string() }));
        names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).find_map(|path| open(&path))
    });
    let (library, path) = found.ok_or(
        "there is no CUPTI for it; `pip install nvidia-cuda-cupti-cu12` (or `nvidia-cuda-cupti` for CUDA 13) into its \
         environment, set CUDA_HOME to its toolkit, or name the library in DROPOFF_CUPTI",
    )?;
    Cupti::new(library, path)
}

/// The program's own major version of CUDA or, if its runtime is linked in, each that the driver can serve.
fn majors(runtime: Option<&Path>) -> Vec<i32> {
    let own = runtime.and_then(|path| path.to_str()?.rsplit("libcudart.so.").next()?.split('.').next()?.parse().ok());
    let mut newest = 13_000;
    // SAFETY: the type is that of the function in the driver's header.
    let ask = driver()
        .and_then(|driver| unsafe { driver.function::<extern "C" fn(&mut c_int) -> c_int>(c"cuDriverGetVersion") });
    ask.inspect(|ask| _ = ask(&mut newest));
    own.map_or_else(|| (11..=newest / 1000).rev().collect(), |own| vec![own])
}

/// The nearest to the program first. The empty one stands for the loader's own search.
fn folders(runtime: Option<&Path>, loaded: &BTreeSet<&Path>) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let is_packages = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let of_loaded = runtime
        .into_iter()
        .chain(loaded.iter().copied())
        .filter_map(|path| path.ancestors().find(is_packages))
        .map(Path::to_owned);
    let pythons = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
        .filter_map(|root| root.join("lib").read_dir().ok());
    let packages = of_loaded.chain(
        pythons.flatten().flatten().map(|entry| entry.path().join("site-packages")).filter(|path| path.is_dir()),
    );
    let of_runtime = runtime.into_iter().flat_map(|path| path.ancestors().skip(2).take(3)).map(Path::to_owned);
    let toolkits = of_runtime.chain(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable));
    let within = |root: PathBuf, places: &'static [&str]| places.iter().map(move |place| root.join(place));
    let all = (packages.flat_map(|root| within(root, &IN_PACKAGES)))
        .chain(toolkits.flat_map(|root| within(root, &IN_TOOLKIT)))
        .chain([PathBuf::new()])
        .chain(within("/usr/local/cuda".into(), &IN_TOOLKIT));
    let mut seen = BTreeSet::new();
    all.filter(|folder| seen.insert(folder.clone())).collect()
}
