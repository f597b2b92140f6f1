//! What a cluster launcher says of this process.

use crate::model::Rank;

/// For each launcher, the variables for the rank, the number of ranks, the rank on its node, and the job.
/// The inner launcher comes first, where one can run within another.
const LAUNCHERS: [[&str; 4]; 5] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "PMIX_NAMESPACE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "PMI_JOBID"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_JOB_ID"],
    ["PMIX_RANK", "", "", "PMIX_NAMESPACE"],
];

/// The place that `mpirun`, `srun` or `torchrun` gave it.
pub fn rank() -> Option<Rank> {
    let text = |name: &str| std::env::var(name).ok();
    let number = |name: &str| text(name)?.parse().ok();
    // A batch script, and a shell from `srun --pty`, have a rank too.
    let is_no_task =
        text("SLURM_PTY_PORT").is_some() || (text("SLURM_JOB_ID").is_some() && text("SLURM_STEP_ID").is_none());
    let read = |[rank, count, local, job]: [&str; 4]| {
        let counts = match rank {
            "RANK" => text(local).is_some(),
            "OMPI_COMM_WORLD_RANK" => true,
            "PMI_RANK" => text(local).is_some() || !is_no_task,
            _ => !is_no_task,
        };
        let local = number(local).or_else(|| number("SLURM_LOCALID").filter(|_| text("SLURM_PROCID") == text(rank)));
        let job = text(job).filter(|job| job != "none").or_else(|| text("SLURM_JOB_ID"));
        Some(Rank { number: number(rank).filter(|_| counts)?, of: number(count), local, job })
    };
    LAUNCHERS.into_iter().find_map(read)
}
