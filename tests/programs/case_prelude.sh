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
