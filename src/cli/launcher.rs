//! Whether a cluster launcher started this process.

/// The rank that `mpirun`, `srun` or `torchrun` gave it.
pub fn rank() -> Option<u32> {
    let is_set = |name| std::env::var_os(name).is_some();
    let variables = [
        ("RANK", is_set("LOCAL_RANK")),
        ("OMPI_COMM_WORLD_RANK", true),
        ("PMI_RANK", !is_set("SLURM_PTY_PORT")),
        ("PMIX_RANK", !is_set("SLURM_PTY_PORT")),
        // An interactive shell from `srun --pty` has a rank too.
        ("SLURM_PROCID", !is_set("SLURM_PTY_PORT")),
    ];
    variables.into_iter().filter(|&(_, counts)| counts).find_map(|(name, _)| std::env::var(name).ok()?.parse().ok())
}
