# shellcheck shell=bash
# The words from which the lines of tests/cases.txt are made.
c() { "$C" "$@"; }
rust() { "$RUST" "$@"; }
py() { python3 "$PROGRAMS/planted.py" "$@"; }
jvm() { java -cp "$CLASSES" Planted "$@"; }
limited() { $ROOT "$PROGRAMS/in_cgroup" "$@"; }
# at SECONDS COMMAND...: runs a command then, and tells the time.
at() { sleep "$1" && date +'onset %s.%N' && "${@:2}"; }
# hog COUNT SECONDS: keeps that many CPUs busy.
hog() {
    for _ in $(seq "$1"); do timeout "$2" sha256sum /dev/zero & done
    wait
}
app() { python3 "$PROGRAMS/applications.py" "$@"; }
service() { java -cp "$CLASSES" Service "$@"; }
omp() { OMP_WAIT_POLICY=passive OMP_NUM_THREADS=$1 "$OPENMP" "${@:2}"; }
spinning_omp() { OMP_WAIT_POLICY=active OMP_NUM_THREADS=2 "$OPENMP" "$@"; }
mpi() { $MPIRUN --mca mpi_yield_when_idle 0 --bind-to none -n 2 "$RANKS" "$@"; }
squeeze() { timeout "$1" xz -T"$2" -1 </dev/urandom >/dev/null || true; }
first_cpu() { grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status; }
