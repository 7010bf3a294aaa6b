//! `countersign demo`, and the library's view of a run.

use serde_json::json;

use crate::support::Scene;

#[test]
fn the_demo_shows_each_kind_of_call_and_then_the_timeline() {
    let scene = Scene::new();
    let output = scene.output(&["demo"]);
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{shown}");
    let mut rest = shown.as_str();
    for step in [
        "Allowed by rule",
        "PermissionDenied",
        "Unknown tool deploy_preview",
        "Question: Bash: rm -rf dist",
        "It ran.",
        "approved",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no `{step}` in its place:\n{shown}")).1;
    }
    assert!(!shown.contains("never-shown") && scene.journals().is_empty());
}

#[test]
fn the_library_reads_the_journal_that_the_program_wrote_and_each_record_fits_the_schema() {
    let mut run = crate::support::mcp::session(Scene::new(), &[]);
    crate::support::mcp::call(&mut run.client, "write", json!({}));
    run.client.expect("elicitation/create");
    let scene = run.finish();
    let records: Vec<_> =
        countersign::Journal::open(&scene.journals()[0]).unwrap().map(Result::unwrap).collect();
    assert_eq!(records, scene.records());
    let schema = serde_json::from_str(include_str!("../../schemas/journal-record.schema.json")).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    records.iter().for_each(|record| validator.validate(record).unwrap());
}
