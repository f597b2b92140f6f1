//! The built-in experiments, sweeps, and users' own kernels, on every back end.

use serde_json::Value;

use crate::support::*;

/// Each profile that uses a device, its smallest settings, and a word of its conclusion.
const ON_A_DEVICE: [(&str, &str); 10] = [
    ("group-size --set n=20000 --set group_size=16..64x2 --set time_limit=1ms", "`memory`"),
    ("peak-flops --set rounds=50 --set time_limit=1ms", "`one core`"),
    ("sm-scaling --set rounds=50 --set blocks=8 --set units=1..allx2 --set time_limit=1ms", "efficiency"),
    ("waves --set rounds=50 --set time_limit=1ms", "taircase"),
    ("streams --set rounds=50 --set streams=1,3 --set time_limit=1ms", "3 workers"),
    ("launch-limits --set bytes_per_thread=256KiB", "the largest group is"),
    ("bus-contention --set rounds=50 --set bytes=64KiB --set time_limit=1ms", "exclusion=all"),
    ("multi-node --set rounds=50 --set bytes=64KiB --set workers=2 --set time_limit=1ms", "at barriers"),
    ("vortex --set n=32 --set steps=2,20 --set trials=1", "steps"),
    ("matmul-trials --set size=32 --set trials=2 --set iterations=1 --set pool_limit=0", "missed the pool"),
];

fn conclusions(report: &Value) -> String {
    report["conclusions"].list().iter().map(|line| line.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

fn each(report: &Value, pointer: &str) -> Vec<f64> {
    report["points"]
        .list()
        .iter()
        .map(|point| point.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {point}")).number())
        .collect()
}

fn all_conclude(sandbox: &Sandbox, backend: &str) {
    for (profile, word) in ON_A_DEVICE {
        let report = sandbox.record(&format!("run {profile} --device {backend}"));
        assert_eq!(report["devices"][0]["backend"], backend);
        assert!(report["points"].list().iter().all(|point| point["ending"] != "unfinished"), "{profile}");
        assert_has(&conclusions(&report), word);
    }
}

#[test]
fn every_profile_concludes_on_the_host() {
    all_conclude(&Sandbox::new(), "host");
}

#[test]
fn every_profile_concludes_on_opencl() {
    all_conclude(&Sandbox::new(), "opencl");
}

#[test]
fn every_profile_concludes_through_the_cuda_driver() {
    all_conclude(&Sandbox::with_drivers("", "", &[]), "cuda");
}

#[test]
fn opencl_runs_every_kernel_as_the_host_does() {
    let output = Sandbox::new().dropoff("doctor --self-test").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let checks = text.split("Self-test of opencl").nth(1).unwrap().split("\n\n").next().unwrap();
    let others = ["copies", "pool", "launch limits", "fewer units"];
    dropoff::device::Kernel::ALL
        .map(|kernel| kernel.name())
        .iter()
        .chain(&others)
        .for_each(|name| assert_has(checks, &format!("ok   {name}")));
}

#[test]
fn waves_are_counted_from_the_devices_units_and_a_short_last_one_is_a_finding() {
    let sandbox = Sandbox::with_drivers("units=3", "", &[]);
    let report = sandbox.record("run waves --set rounds=1 --set time_limit=1ms");
    assert_eq!(each(&report, "/facts/groups"), [3.0, 6.0, 7.0, 12.0, 13.0, 18.0, 19.0, 24.0]);
    assert_eq!(each(&report, "/facts/waves"), [1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0]);
    let steps = r#"[{ do = "kernel", name = "multiply_add", out = "a", n = 500, groups = "$g", group_size = 1024 }, { do = "sync" }]"#;
    let setup = r#"[{ do = "alloc", buffers = "a", shape = 4096 }]"#;
    sandbox.write("p.toml", format!("parameters.g = 1\n[[groups]]\nname = 'w'\nsetup = {setup}\nphases = [{{ duration = '1s', steps = {steps} }}]"));
    for (groups, is_found) in [(7, true), (12, false)] {
        let findings = sandbox.record(&format!("run p.toml --set g={groups}"))["findings"].to_string();
        assert_eq!(findings.contains("tail-wave"), is_found, "{findings}");
    }
}

#[test]
fn units_are_those_granted_or_else_persistent_groups() {
    let run = |lacking| {
        Sandbox::with_drivers("units=8", "", lacking)
            .record("run sm-scaling --set rounds=1 --set blocks=16 --set time_limit=1ms")
    };
    assert_eq!(each(&run(&[]), "/facts/units"), [2.0, 2.0, 4.0, 8.0]);
    let old = run(&["cuGreenCtxCreate"]);
    assert_eq!(each(&old, "/facts/units"), [1.0, 2.0, 4.0, 8.0]);
    assert_has(&conclusions(&old), "persistent group");
}

#[test]
fn what_cannot_run_is_refused_with_the_limit() {
    let sandbox = Sandbox::with_drivers("", "", &[]);
    for (arguments, words) in [
        (
            "launch-limits --set registers=128 --set group_size=1024",
            "registers, at 128 a thread, and the largest that fits is 512",
        ),
        ("launch-limits --set shared_bytes=1MiB", "at most 101376 bytes"),
        ("launch-limits --set bytes_per_thread=1GiB", "not a whole group"),
        ("sm-scaling --set units=5", "the device has 4"),
        ("waves --set rounds=1..1e6", "1,000,000 values"),
        ("waves --set rounds=1..100 --set group_size=1..100", "80,000 combinations"),
        ("waves --set rounds=1..100 --set time_limit=1h", "800 combinations could take"),
        ("waves --set rounds=9..1", "a rising range"),
        ("memory-admission --set budget=100TiB", "is free"),
    ] {
        assert_has(&sandbox.refusal(&format!("run {arguments}"), 2), words);
    }
}

#[test]
fn ranges_include_both_ends_and_a_steady_point_settles() {
    let sandbox = Sandbox::new();
    let profile = "time_limit = '$limit'\n[parameters]\nx = 1\nlimit = '1 ms'\npause = 0\n[[groups]]\nname = 'w'\nsteps = [{ do = 'sleep', time = '$pause' }]";
    sandbox.write("p.toml", profile);
    for (range, values) in [
        ("1..3", &[1.0, 2.0, 3.0][..]),
        ("0..0.3+0.1", &[0.0, 0.1, 0.2, 0.3]),
        ("1KiB..5KiBx2", &[1024.0, 2048.0, 4096.0, 5120.0]),
        ("7,1..2", &[7.0, 1.0, 2.0]),
    ] {
        assert_eq!(each(&sandbox.record(&format!("run p.toml --set x={range}")), "/parameters/x"), values);
    }
    let report = sandbox.record("run p.toml --set pause=50ms --set limit=1ms,60s");
    assert_eq!([&report["points"][0]["ending"], &report["points"][1]["ending"]], ["time-limit", "settled"]);
    assert!(report["points"][0]["trials"] == 3 && report["points"][1]["noise_percent"].number() < 0.5);
}

#[test]
fn admission_stays_within_its_budget() {
    let report = Sandbox::new().record("run memory-admission --set budget=16MiB --set threads=8");
    let peaks = each(&report, "/metrics/peak_task_bytes");
    assert!(peaks.len() == 4 && (0.6..=1.0).contains(&(peaks[3] / f64::from(16 << 20))), "{peaks:?}");
}

#[test]
fn every_server_answers_and_turns_never_beat_their_theory() {
    let sandbox = Sandbox::new();
    let report =
        sandbox.record("run server-pool --set clients=4 --set time=200ms --set threads=1,4,per-connection,event-loop");
    // Each request waits for a millisecond.
    assert!(each(&report, "/metrics/latency_p50_s").iter().all(|&latency| latency >= 1e-3));
    assert!(each(&report, "/metrics/requests_per_s")[0] < 1000.0);
    let report = sandbox.record("run round-robin --set time=300ms --set quantum=1ms,10ms");
    for (useful, theory) in
        each(&report, "/metrics/useful_share").into_iter().zip(each(&report, "/metrics/theory_share"))
    {
        assert!(useful > 0.05 && useful < theory + 0.02, "{useful} against {theory}");
    }
}

#[test]
fn chunk_faults_are_told_apart() {
    let sandbox = Sandbox::alone();
    for (fault, cause) in [
        ("straggler", "straggler"),
        ("lock", "lock-contention"),
        ("sleep", "sleeping"),
        ("affinity", "affinity"),
        ("exit", "workers-exited"),
    ] {
        // Other programs on the machine can spoil any one attempt.
        let first = || {
            sandbox.record(&format!("run chunk-dropoff --set threads=3 --set chunk_time=60ms --set fault={fault}"))["findings"][0]["cause"].clone()
        };
        assert!((0..3).any(|_| first() == cause), "{fault}");
    }
}

fn guide() -> Sandbox {
    let (sandbox, page) = (Sandbox::new(), std::fs::read_to_string(project_file("docs/own-kernels.md")).unwrap());
    for (name, fence) in [("saxpy.cl", "```c\n"), ("saxpy.toml", "```toml\n")] {
        sandbox.write(name, page.split(fence).nth(1).unwrap().split("```").next().unwrap());
    }
    sandbox
}

#[test]
fn the_guide_gives_a_plot_of_group_sizes() {
    let sandbox = guide();
    let report = sandbox.record("run saxpy.toml --set n=1e5");
    assert_eq!(each(&report, "/facts/threads_per_group"), [4.0, 16.0, 64.0, 256.0]);
    for (rate, time) in each(&report, "/metrics/gb_per_s").into_iter().zip(each(&report, "/elapsed_s")) {
        assert_near(rate * time * 1e9, 12e5, 12e4);
    }
    assert_has(&sandbox.output("report test.drop"), "####################");
}

#[test]
fn mistakes_in_an_own_kernel_are_named() {
    let sandbox = guide();
    assert_has(&sandbox.refusal("run saxpy.toml --set sign=1,nonsense", 2), "saxpy.cl:3:");
    assert_has(&sandbox.refusal("run saxpy.toml --device host", 2), "--device opencl");
    let profile = sandbox.read("saxpy.toml");
    for (from, to, words) in [
        (", { float = 2.0 }", "", "takes 4 arguments"),
        ("{ float = 2.0 }", "2.0", "with its type"),
        ("saxpy.cl", "gone.cl", "cannot read"),
        ("cl\"\nname = \"saxpy", "cl\"\nname = \"saxpi", "saxpy"),
    ] {
        sandbox.write("p.toml", profile.replace(from, to));
        assert_has(&sandbox.refusal("run p.toml", 2), words);
    }
}

#[test]
fn cuda_source_is_compiled_by_the_real_compiler() {
    let sandbox = Sandbox::with_drivers("", "", &[]);
    sandbox.write("k.cu", "__global__ void scale(float *y, int n) {\n  y[threadIdx.x] *= FACTOR;\n}\n");
    let kernel = "{ do = 'kernel', file = 'k.cu', name = 'scale', arguments = ['y', { int = 1 }], defines = { FACTOR = '$f' }, items = 256 }";
    let profile = format!(
        "trials = 2\nparameters.f = [2, 3]\n[[groups]]\nname = 'w'\nsetup = [{{ do = 'alloc', buffers = 'y', shape = 256 }}]\nsteps = [{kernel}]"
    );
    sandbox.write("p.toml", &profile);
    sandbox.write("long.toml", profile.replace("int =", "long ="));
    let tools = project_file("target/tools/lib").display().to_string();
    let link =
        format!("ln -s {tools}/python*/site-packages/nvidia/cuda_nvrtc/lib/* . && ln -s libnvrtc.so.12 libnvrtc.so");
    succeed(&mut sandbox.shell(&link));
    let script = "export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD; $DROPOFF run p.toml -o test.drop; $DROPOFF run p.toml --set f=oops 2>&1; $DROPOFF run long.toml 2>&1; true";
    let said = succeed(&mut sandbox.shell(script));
    assert_has(&said, "k.cu(2): error");
    assert_has(&said, "argument 2 takes 4 bytes");
    assert_eq!(sandbox.report()["kernels"][0]["count"], 4);
}

#[test]
fn results_fill_in_on_the_dashboard() {
    let sandbox = Sandbox::new();
    let mut terminal = pty::Terminal::open(
        sandbox.dropoff("run round-robin --set time=1500ms --set quantum=1ms,2ms,3ms,4ms,5ms,6ms"),
        120,
        40,
    );
    ["9 Results", "useful share", "of 6 points"].into_iter().for_each(|text| drop(terminal.wait_for(text)));
}
