//! What the driver says of GPUs, through a stand-in that fails in each way that real ones do.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::pty::Terminal;
use crate::support::*;

fn glance(script: &str, lacking: &[&str]) -> Value {
    Sandbox::with_drivers("cuInit=999", script, lacking).record("--duration 500ms")
}

const FIELDS: [(&str, &str); 5] = [
    ("nvmlDeviceGetUtilizationRates", "mean_utilization_percent"),
    ("nvmlDeviceGetMemoryInfo_v2", "peak_used_bytes"),
    ("nvmlDeviceGetClockInfo", "mean_clock_mhz"),
    ("nvmlDeviceGetPowerUsage", "mean_power_w"),
    ("nvmlDeviceGetTemperature", "peak_temperature_c"),
];

#[test]
fn each_field_can_fail_alone_and_is_then_unknown() {
    let sound = glance("reasons=0x40", &[])["devices"][0].clone();
    assert_eq!(FIELDS.map(|(_, field)| sound[field].number()), [71.0, 2147483648.0, 1400.0, 250.0, 64.0]);
    assert_eq!(sound["throttled_percent"], json!({"heat": 100.0, "hardware slowdown": 0.0, "power cap": 0.0}));
    for (function, _) in FIELDS {
        let gpu = &glance(&format!("{function}=3,power_limit=0"), &[])["devices"][0];
        FIELDS.iter().for_each(|&(other, field)| {
            assert_eq!(gpu[field], if other == function { Value::Null } else { sound[field].clone() })
        });
    }
    let gpu = &glance("ones=1,pid0=1", &[])["devices"][0];
    assert!(
        FIELDS.iter().all(|(_, field)| gpu[field].is_null()) && gpu["throttled_percent"]["heat"].is_null(),
        "{gpu}"
    );
    assert_eq!(gpu["processes"][0]["peak_memory_bytes"], Value::Null);
}

#[test]
fn missing_symbols_fall_back_to_older_ones() {
    let gpu = &glance(
        "pid0=1",
        &["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetPowerUsage"],
    )["devices"][0];
    assert_eq!(
        (gpu["peak_used_bytes"].number(), &gpu["mean_power_w"], &gpu["processes"][0]["pid"]),
        (3221225472.0, &Value::Null, &1.into())
    );
}

#[test]
fn a_library_that_does_not_start_leaves_the_cpu_and_one_line() {
    for (code, why) in [(9, "not loaded"), (18, "does not match")] {
        let report = glance(&format!("nvmlInit_v2={code}"), &[]);
        assert!(report["devices"].list().is_empty() && report["machine"]["cpu_s"].is_number());
        assert_has(report["notes"][0].as_str().unwrap(), why);
    }
}

#[test]
fn mig_slices_are_listed_with_memory_and_no_utilization() {
    for (slices, ids) in [(2, &["0", "0.0", "0.1"][..]), (-1, &["0"])] {
        let report = glance(&format!("mig={slices}"), &[]);
        assert_eq!(report["devices"].list().iter().map(|gpu| gpu["id"].as_str().unwrap()).collect::<Vec<_>>(), ids);
        assert!(
            report["devices"]
                .list()
                .iter()
                .all(|gpu| gpu["mean_utilization_percent"].is_null() && gpu["peak_used_bytes"].is_number())
        );
        assert_eq!(report["findings"], json!([]));
    }
}

#[test]
fn a_lost_gpu_is_marked_and_the_rest_go_on() {
    for (script, at) in [("gpus=3,lost=1", 0.0), ("gpus=3,after_ms=700,later_lost=1", 0.7)] {
        let report = Sandbox::with_drivers("", script, &[]).record("--duration 2s");
        let [first, lost, last] = report["devices"].list() else { panic!("{report}") };
        assert!((at..at + 1.0).contains(&lost["lost_at_s"].number()));
        assert_eq!(
            (first["mean_utilization_percent"].number(), last["mean_utilization_percent"].number()),
            (71.0, 73.0)
        );
        assert_eq!(report["events"][0]["text"], "GPU 1 is lost");
    }
}

#[test]
fn processes_are_listed_exactly_or_not_at_all_whatever_the_record_size() {
    let pids = |size| {
        let report = glance(&format!("pid0=11,pid1=12,pid2=13,record_bytes={size}"), &[]);
        report["devices"][0]["processes"]
            .list()
            .iter()
            .map(|user| (user["pid"].number(), user["peak_memory_bytes"].number() / 1073741824.0))
            .collect::<Vec<_>>()
    };
    assert_eq!([pids(24), pids(32), pids(16)], [vec![(11.0, 1.0), (12.0, 2.0), (13.0, 3.0)], vec![], vec![]]);
}

#[test]
fn in_a_container_a_host_pid_is_not_credited_to_a_local_process() {
    let sandbox = Sandbox::with_drivers("", "pid0=1", &[]);
    let inside = format!(
        "env LD_LIBRARY_PATH=$LD_LIBRARY_PATH FAKE_NVML=$FAKE_NVML {BINARY} watch -o x.drop -- sleep 0.5; {BINARY} report --json x.drop"
    );
    let printed =
        succeed(&mut sandbox.shell(&format!("{}unshare --pid --fork --mount-proc sh -c \"{inside}\"", as_root())));
    let report: Value = serde_json::from_str(&printed).unwrap();
    let gpu = &report["devices"][0];
    assert_eq!(
        (&gpu["processes"][0]["name"], &gpu["processes"][0]["in_job"], gpu["mean_utilization_percent"].number()),
        (&Value::Null, &Value::Null, 71.0)
    );
    assert_has(report["notes"][0].as_str().unwrap(), "cannot be attributed");
    assert_eq!(report["threads"][0]["name"], "sleep");
}

#[test]
fn a_driver_that_hangs_goes_stale_while_keys_and_other_sources_go_on() {
    let sandbox = Sandbox::with_drivers("", "after_ms=600,later_hang_ms=600000", &[]);
    let mut terminal = Terminal::open(sandbox.dropoff(&format!("-o {FILE}")), 100, 30);
    terminal.wait_for("stale");
    terminal.press("?");
    terminal.wait_for("Keys");
    let asked = Instant::now();
    terminal.press("xq");
    assert!(terminal.finish().success() && asked.elapsed() < PATIENCE / 4);
    let report = sandbox.report();
    assert!(report["complete"] == true && report["samples"].number() > 15.0);
    assert_has(report["events"][0]["text"].as_str().unwrap(), "the GPU driver has stopped answering");
}

#[test]
fn sixteen_gpus_and_their_users_are_reachable_on_a_small_screen() {
    let user = Running::start(Sandbox::new().command("sleep").arg("600"));
    let sandbox = Sandbox::with_drivers("", &format!("gpus=16,pid0={},share0=35", user.pid()), &[]);
    let mut terminal = Terminal::open(sandbox.dropoff(""), 80, 24);
    terminal.wait_for("GPU 0");
    terminal.press("/sleep\rsss");
    terminal.wait_until("the user's share", |screen| {
        screen.lines().any(|line| line.contains("35%") && line.contains("1.0 GiB"))
    });
    terminal.press(&format!("2{}", "j".repeat(16)));
    terminal.wait_until("the last GPU", |screen| {
        screen.lines().any(|line| line.contains("GPU 15") && line.contains("86%"))
    });
}
