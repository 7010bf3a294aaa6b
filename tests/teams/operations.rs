//! Health, metrics and logs.

use serde_json::{Value, json};

use crate::assert_says;
use crate::hub::{APPROVER, Hub};
use crate::support::{Scene, mcp};

#[test]
fn metrics_and_logs_follow_a_call_by_its_id_and_show_none_of_it() {
    let hub = Hub::start(&[]);
    assert_eq!(hub.get("/healthz").0, 200);
    let mut run = hub.worker(Scene::new(), &[]);
    mcp::call(&mut run.client, "write", json!({ "text": "confidential" }));
    let entry = hub.entry();
    assert_says(hub.get("/metrics").1, "\ncountersign_pending 1\n");
    hub.answer("wrong", &entry, "deny").unwrap_err();
    hub.answer(APPROVER, &entry, "deny").unwrap();

    let metrics = hub.get("/metrics").1;
    for line in [
        "pending 0",
        "workers 1",
        "database_up 1",
        "questions_total 1",
        r#"answers_total{result="denied"} 1"#,
        r#"endings_total{ending="denied"} 1"#,
        r#"refusals_total{cause="token"} 1"#,
    ] {
        assert_says(&metrics, &format!("\ncountersign_{line}\n"));
    }
    let log = hub.scene.stderr();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let life: Vec<_> =
        lines.filter(|line| line["id"] == entry["id"]).map(|line| line["message"].clone()).collect();
    assert_eq!(life, ["question posted", "question ended", "answer"]);
    assert!(!log.contains("confidential") && !log.contains("secret"), "{log}");
}
