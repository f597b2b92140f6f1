//! The files that some names of files and folders stand for.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::model::text::split_number;

/// Far above the ranks of any job.
const MOST_FILES: usize = 1 << 16;

#[derive(Clone, PartialEq)]
pub struct Input {
    pub path: PathBuf,
    /// Whatever else lies in a folder is passed over.
    pub is_from_folder: bool,
}

/// One plain file is read as itself, and anything else as a fleet.
pub fn is_one_file(paths: &[PathBuf]) -> bool {
    matches!(paths, [only] if !only.is_dir())
}

pub fn list(paths: &[PathBuf]) -> anyhow::Result<Vec<Input>> {
    let (mut inputs, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for path in paths {
        let found = if path.is_dir() { in_folder(path)? } else { vec![path.clone()] };
        let new = found.into_iter().filter(|found| seen.insert(found.canonicalize().unwrap_or_else(|_| found.clone())));
        inputs.extend(new.map(|found| Input { is_from_folder: found != *path, path: found }));
        anyhow::ensure!(inputs.len() <= MOST_FILES, "that is more than {MOST_FILES} files; name fewer");
    }
    Ok(inputs)
}

fn in_folder(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    // A job's output lies beside its recording, and may look like anything.
    let is_wanted =
        |path: &PathBuf| path.is_file() && !name(path).starts_with('.') && !name(path).ends_with(".drop.log");
    let mut paths: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(is_wanted).take(MOST_FILES + 1).collect();
    paths.sort_by_cached_key(|path| {
        let name = name(path);
        let (stem, number) = split_number(name.split('.').next().unwrap_or_default());
        (stem.to_owned(), number, name.clone())
    });
    Ok(paths)
}
