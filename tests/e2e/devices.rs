//! Kernels, their timing and their pools, on the host and through the stand-in CUDA driver.

use dropoff::device::self_test::Bench;
use dropoff::device::{Kernel, host_device};
use serde_json::Value;

use crate::support::*;

/// A kernel's inputs and output on the host, in double precision.
fn on_host(kernel: Kernel, n: usize) -> [Vec<f64>; 3] {
    Bench::new(&*host_device())
        .unwrap()
        .sample_run(kernel, n as u32)
        .unwrap()
        .map(|values| values.into_iter().map(f64::from).collect())
}

/// One element of a kernel's output, from its two inputs.
type Definition<'a> = &'a dyn Fn(&[f64], &[f64], usize) -> f64;

#[test]
fn host_kernels_match_their_definitions() {
    for n in [1, 2, 37, 130] {
        let check = |kernel, expected: Definition| {
            let [a, b, out] = on_host(kernel, n);
            out.iter().enumerate().for_each(|(index, &actual)| {
                assert_near(actual, expected(&a, &b, index), 2e-4 * actual.abs().max(1.0))
            });
        };
        // Part `index / n` of z[j] + dt·i/2π·sum, in complex arithmetic.
        let moved = |z: &[f64], index: usize, (re, im): (f64, f64)| {
            z[index] + 0.1 / std::f64::consts::TAU * if index < n { -im } else { re }
        };
        let divide =
            |c: f64, (x, y): (f64, f64)| (c / x.hypot(y) * (-y.atan2(x)).cos(), c / x.hypot(y) * (-y.atan2(x)).sin());
        let sum = |terms: &mut dyn Iterator<Item = (f64, f64)>| {
            terms.fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1))
        };
        let square = n * n;
        check(Kernel::VectorAdd, &|a, b, i| a[i] + b[i]);
        check(Kernel::Matmul, &|a, b, i| (0..n).map(|k| a[i / n * n + k] * b[k * n + i % n]).sum());
        check(Kernel::ColumnMax, &|a, _, i| (0..n).map(|row| a[row * n + i]).fold(f64::MIN, f64::max));
        check(Kernel::VortexFused, &|z, c, i| {
            let j = i % n;
            moved(z, i, sum(&mut (0..n).filter(|&k| k != j).map(|k| divide(c[k], (z[j] - z[k], z[n + j] - z[n + k])))))
        });
        // The three steps of the expanded form compose to the same formula.
        check(Kernel::VortexDifferences, &|z, _, i| z[i / square * n + i % n] - z[i / square * n + i % square / n]);
        check(Kernel::VortexQuotients, &|d, c, i| {
            <[f64; 2]>::from(divide(c[i % square / n], (d[i % square], d[square + i % square])))[i / square]
        });
        check(Kernel::VortexSum, &|z, q, i| {
            moved(z, i, sum(&mut (0..n).map(|k| (q[k * n + i % n], q[square + k * n + i % n]))))
        });
    }
}

#[test]
fn random_values_have_their_distributions() {
    for (kernel, mean, variance) in [(Kernel::RandomUniform, 0.5, 1.0 / 12.0), (Kernel::RandomNormal, 0.0, 1.0)] {
        let [.., values] = on_host(kernel, 200_000);
        let average =
            |of: &dyn Fn(f64) -> f64| values.iter().map(|value| of(value * 10.0)).sum::<f64>() / values.len() as f64;
        assert_near(average(&|value| value), mean, 0.01);
        assert_near(average(&|value| (value - mean).powi(2)), variance, variance / 50.0);
    }
}

#[test]
fn the_self_test_proves_the_cuda_kernels_timing_and_pool() {
    let output = Sandbox::with_drivers("devices=2", "gpus=2", &[]).dropoff("doctor --self-test").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    for part in [
        "Self-test of cuda 1",
        "ok   matmul",
        "ok   timing",
        "ok   pool",
        "identity            NVML's GPU 1",
        "71% busy",
        "Every check passed",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn the_self_test_fails_on_a_faulty_device() {
    let output =
        Sandbox::with_drivers("fault_at=9", "temperature=900", &[]).dropoff("doctor --self-test").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&text, "the device is lost");
    assert_has(&text, "gpu.temperature reads 900");
}

fn both_backends() -> [(Sandbox, &'static str); 2] {
    [(Sandbox::new(), "host"), (Sandbox::with_drivers("", "", &[]), "cuda")]
}

/// A busy machine only ever adds time.
fn fastest(point: &Value, time: &str) -> f64 {
    point["each_trial"].list().iter().map(|trial| trial[time].number()).fold(f64::MAX, f64::min)
}

#[test]
fn vortex_takes_time_in_proportion_to_its_steps_though_its_launches_do_not() {
    for (sandbox, backend) in both_backends() {
        let report =
            sandbox.record(&format!("run vortex --device {backend} --set n=1200 --set steps=20,100 --set trials=5"));
        let [few, many] = report["points"].list() else { panic!("{report}") };
        let ratio = fastest(many, "elapsed_s") / fastest(few, "elapsed_s");
        assert!((2.5..12.0).contains(&ratio), "{backend}: five times the steps took {ratio} times as long");
        assert!(fastest(many, "launch_s") < fastest(few, "elapsed_s"), "{report:#}");
        let kernel = report["kernels"].named("vortex_fused");
        assert_eq!((&kernel["count"], &report["warm_up"].named("vortex_fused")["count"]), (&600.into(), &2.into()));
        let (device, all) =
            (&report["devices"][0], report["kernels"].list().iter().map(|kernel| kernel["total_s"].number()).sum());
        assert_near(device["busy_s"].number(), all, 1e-6);
        assert!(
            device["busy_s"].number() <= device["span_s"].number()
                && device["span_s"].number() <= report["duration_s"].number()
        );
    }
}

#[test]
fn launches_block_when_the_queue_fills_and_leaks_grow_the_pool() {
    for (sandbox, backend) in both_backends() {
        let report = sandbox.record(&format!(
            "run vortex --device {backend} --set n=256 --set steps=1200 --set form=expanded --set release=false"
        ));
        assert!(report["devices"][0]["blocked_launches"].number() > 100.0, "{report:#}");
        assert_eq!(report["kernels"].named("vortex_quotients")["count"], 3600);
        assert_eq!(report["devices"][0]["peak_used_bytes"], 3 * 4 * (5 * 256 + 4 * 256 * 256));
        assert_has(report["conclusions"][0].as_str().unwrap(), "the queue filled");
    }
}

#[test]
fn matmul_trials_mislead_a_naive_timer_both_ways() {
    for (sandbox, backend) in both_backends() {
        let size = if backend == "host" { 512 } else { 96 };
        let report =
            sandbox.record(&format!("run matmul-trials --device {backend} --set size={size} --set iterations=8"));
        let [release, hold] = report["points"].list() else { panic!("{report}") };
        assert_eq!((&release["parameters"]["buffers"], &hold["trials"]), (&"release".into(), &5.into()));
        assert!(release["launch_s"].number() < release["elapsed_s"].number() / 5.0, "{release:#}");
        // Each held trial's timer reads the time of the one before.
        for pair in hold["each_trial"].list().windows(2) {
            assert!(
                pair[1]["launch_s"].number()
                    > (pair[0]["elapsed_s"].number() - pair[0]["launch_s"].number()).max(0.0) / 2.0,
                "{hold:#}"
            );
        }
        assert!(hold["launch_s"].number() > hold["elapsed_s"].number() / 3.0, "{hold:#}");
        assert_eq!(report["devices"][0]["raw_allocations"], 16);
        assert!(report["events"].list().iter().any(|event| event["kind"] == "raw-allocation"));
        assert_has(report["conclusions"][1].as_str().unwrap(), "missed the pool");
    }
}

#[test]
fn workers_spread_over_gpus_which_are_joined_by_uuid() {
    let report = Sandbox::with_drivers("devices=2", "gpus=2", &[])
        .record("run matmul-trials --set size=64 --set workers=3 --set buffers=release");
    let devices: Vec<_> = report["devices"]
        .list()
        .iter()
        .map(|d| (d["id"].as_str().unwrap(), d["backend"].as_str().unwrap(), d["mean_utilization_percent"].number()))
        .collect();
    assert_eq!(devices, [("1", "cuda", 72.0), ("0", "cuda", 71.0)]);
    let counts: Vec<_> = report["kernels"]
        .list()
        .iter()
        .filter(|k| k["name"] == "matmul")
        .map(|k| (k["device"].as_str().unwrap(), k["count"].number()))
        .collect();
    assert!(counts.contains(&("1", 100.0)) && counts.contains(&("0", 50.0)), "{counts:?}");
}

#[test]
fn the_tour_runs_on_a_gpu_with_or_without_pools() {
    for script in ["pools=1", "pools=0"] {
        let report = Sandbox::with_drivers(script, "", &[]).record("run tour --set size=64 --set phase=200ms");
        let device = &report["devices"][0];
        assert!(device["copy_count"].number() >= 6.0 && device["memset_count"].number() >= 1.0, "{device}");
        assert!(device["peak_reserved_bytes"].number() >= device["peak_used_bytes"].number());
        assert_eq!((&report["complete"], &report["exit_code"]), (&true.into(), &0.into()));
    }
}

#[test]
fn a_device_failure_ends_its_worker_and_keeps_the_recording() {
    let failures = [
        ("fault_at=30", "the device is lost (cu"),
        ("cuLaunchKernel=701", "cuLaunchKernel failed with CUDA error 701"),
        ("memory=2200000", "out of device memory while allocating 16.0 KiB"),
    ];
    for (script, message) in failures {
        let sandbox = Sandbox::with_drivers(script, "", &[]);
        assert_has(
            &sandbox
                .refusal(&format!("run matmul-trials --set size=64 --set iterations=1 --set trials=20 -o {FILE}"), 1),
            &format!("matmul-0: {message}"),
        );
        let report = sandbox.report();
        assert_eq!((&report["complete"], &report["exit_code"]), (&true.into(), &1.into()));
        assert!(report["events"].list().iter().any(|event| event["kind"] == "error"));
    }
    // The other workers go on.
    let sandbox = Sandbox::with_drivers("fault_at=9", "", &[]);
    sandbox.refusal(&format!("run tour --set size=64 --set phase=300ms -o {FILE}"), 1);
    assert!(sandbox.report()["duration_s"].number() > 0.9);
}

#[test]
fn an_unusable_driver_falls_back_to_the_host_and_says_why() {
    let drivers = [
        (Sandbox::with_drivers("devices=0", "gpus=0", &[]), "found no GPU"),
        (Sandbox::with_drivers("cuInit=803", "gpus=0", &[]), "does not match"),
        (Sandbox::with_drivers("cuInit=34", "gpus=0", &[]), "stub driver"),
        (Sandbox::with_drivers("version=11040", "gpus=0", &[]), "supports CUDA 11.4"),
        (Sandbox::with_drivers("", "gpus=0", &["cuDeviceGetCount"]), "lacks cuDeviceGetCount"),
        (Sandbox::with_drivers("cuDevicePrimaryCtxRetain=46", "gpus=0", &[]), "exclusive mode"),
    ];
    for (sandbox, why) in drivers {
        let device = &sandbox.record("run vortex --set n=64 --set steps=2")["devices"][0];
        assert_eq!((&device["backend"], &device["mean_utilization_percent"]), (&"host".into(), &Value::Null));
        assert_has(device["reason"].as_str().unwrap(), why);
        assert_has(&sandbox.refusal("run vortex --device cuda", 1), why);
    }
}

#[test]
fn with_no_driver_at_all_the_host_serves() {
    let sandbox = Sandbox::new();
    // The loader's cache is how a real driver would be found.
    let hidden = format!(
        "mount --bind /dev/null /etc/ld.so.cache; {BINARY} run vortex --set n=64 --set steps=2 -o x.drop; {BINARY} doctor --self-test"
    );
    let printed = succeed(&mut sandbox.shell(&format!("{}unshare --mount sh -ec '{hidden}'", as_root())));
    for part in [
        "host (CPU): ",
        "no CUDA driver (libcuda.so.1)",
        "GPUs are not measured: no NVIDIA driver",
        "Every check passed",
    ] {
        assert_has(&printed, part);
    }
}
