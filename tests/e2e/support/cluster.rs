//! Real launchers: Open MPI, and a Slurm of one node that belongs to the test.

use super::hosts::free_port;
use super::{Running, Sandbox, eventually, succeed};

/// Its ranks talk through shared memory alone.
pub const MPIRUN: &str =
    "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo";

pub struct Slurm {
    _daemons: [Running; 3],
    pub sandbox: Sandbox,
}

impl Slurm {
    pub fn start(sandbox: Sandbox) -> Self {
        let (folder, user) = (sandbox.path("").display().to_string(), succeed(&mut sandbox.shell("id -un")));
        let (user, [control, node]) = (user.trim(), [free_port(), free_port()]);
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={control}\nSlurmdPort={node}\nSlurmUser={user}\nSlurmdUser={user}\n\
             AuthType=auth/munge\nAuthInfo=socket={folder}munge.socket\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             StateSaveLocation={folder}state\nSlurmdSpoolDir={folder}spool\nSlurmctldPidFile={folder}control.pid\nSlurmdPidFile={folder}node.pid\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\nSlurmdParameters=config_overrides\n\
             NodeName=node NodeAddr=127.0.0.1 CPUs=2\nPartitionName=all Nodes=node Default=YES State=UP\n"
        );
        sandbox.write("slurm.conf", settings);
        let sandbox = sandbox.with("SLURM_CONF", format!("{folder}slurm.conf"));
        succeed(&mut sandbox.shell("umask 077; mkdir state spool; head -c 128 /dev/urandom >munge.key"));
        let start =
            |command: &str| Running::start(&mut sandbox.shell(&format!("exec /usr/sbin/{command} >>daemons.log 2>&1")));
        let munge = start(
            "munged -F -f --socket $PWD/munge.socket --key-file $PWD/munge.key --pid-file $PWD/munge.pid --seed-file $PWD/munge.seed",
        );
        eventually("munge listens", || sandbox.path("munge.socket").exists());
        let daemons = [start("slurmctld -D"), start("slurmd -D -N node"), munge];
        eventually("the node is up", || sandbox.shell("sinfo -h -o %T").output().unwrap().stdout == b"idle\n");
        Self { _daemons: daemons, sandbox }
    }
}
