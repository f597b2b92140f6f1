//! `export`, read back by other programs' readers.

use dropoff::model::Mode;
use dropoff::record::Tape;
use serde_json::Value;

use crate::support::story::eventful;
use crate::support::traces::training;
use crate::support::*;

fn rows(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    sandbox
        .output(&format!("export --format jsonl {arguments}"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn total(rows: &[Value], subject: &str, metric: &str) -> f64 {
    rows.iter()
        .filter(|row| row["subject"] == subject && row["metric"] == metric)
        .map(|row| row["value"].number())
        .sum()
}

#[test]
fn rows_add_up_to_the_report_and_a_range_takes_its_part() {
    let sandbox = Sandbox::new();
    eventful(Tape::create(&sandbox.path(FILE)).unwrap(), Mode::Run);
    let (report, all) = (sandbox.report(), rows(&sandbox, FILE));
    assert_near(total(&all, "thread", "cpu_s"), report["cpu_s"].number(), 1e-6);
    assert_near(total(&all, "device", "device_busy_s"), report["devices"][0]["busy_s"].number(), 1e-6);
    assert_eq!(all.iter().filter(|row| row["record"] == "finding").count(), report["findings"].list().len());
    let parts = ["--to 2.25s", "--from 0:02.25 --step 1s"].map(|range| rows(&sandbox, &format!("{FILE} {range}")));
    assert!(parts[0].iter().filter(|row| row["record"] == "sample").all(|row| row["end_s"].number() <= 2.25));
    assert_near(parts.iter().map(|part| total(part, "job", "cpu_s")).sum(), report["cpu_s"].number(), 1e-3);
    let table = sandbox.output(&format!("export --format csv {FILE}"));
    assert_eq!(csv::Reader::from_reader(table.as_bytes()).records().map(Result::unwrap).count(), all.len());
    assert_has(&sandbox.refusal(&format!("export --format csv {FILE} --from 1h -o none.csv"), 2), "past the end");
    assert!(!sandbox.path("none.csv").exists());
    assert_has(&sandbox.refusal(&format!("export --format csv {FILE} -o {FILE}"), 1), "--force");
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let sandbox = Sandbox::new();
    sandbox.write("trace", training(2, 0, 500).replace("gemm", r#"=HYPERLINK(\"x\",\n1)"#));
    let table = sandbox.output("export --format csv trace");
    let names: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).records().map(|record| record.unwrap()[7].to_owned()).collect();
    assert!(names.contains(&"'=HYPERLINK(\"x\",?1)".to_owned()) && !names.iter().any(|name| name.starts_with('=')));
}

#[test]
fn perfetto_s_own_schema_reads_threads_states_kernels_counters_and_findings() {
    let sandbox = Sandbox::new();
    eventful(Tape::create(&sandbox.path(FILE)).unwrap(), Mode::Run);
    sandbox.write("trace", training(50, 0, 500));
    let decoded = |inputs: &str| {
        sandbox.output(&format!("export --format perfetto --force -o out.pftrace {inputs}"));
        let mut reader = sandbox.command(project_file("target/tools/bin/python"));
        serde_json::from_str::<Value>(&succeed(
            reader.arg(project_file("tests/tools/read_perfetto.py")).arg("out.pftrace"),
        ))
        .unwrap()
    };
    let (trace, report) = (decoded(FILE), sandbox.report());
    assert_has(trace["slices"].named("lock")["track"].as_str().unwrap(), "/solver-");
    assert_eq!(
        trace["slices"].named(report["findings"][0]["cause"].as_str().unwrap())["start"],
        (report["findings"][0]["start_s"].number() * 1e9).round()
    );
    assert_has(&trace["counters"].to_string(), "/cpu_percent");
    let both = decoded(&format!("trace {FILE}"));
    let gemms: Vec<_> = both["slices"].list().iter().filter(|slice| slice["name"] == "gemm").collect();
    assert_eq!(gemms.len(), 50);
    assert!(
        gemms
            .iter()
            .all(|slice| slice["length"] == 1_000_001 && slice["track"] == "/rank 0/device 3 Test GPU/stream 7")
    );
}
