use super::*;

#[test]
fn each_example_policy_passes_its_cases_and_they_reach_every_rule() {
    for name in ["company", "fetch", "filesystem", "git", "playwright", "sqlite"] {
        let [policy, cases] = ["toml", "jsonl"]
            .map(|ending| format!("{}/examples/policies/{name}.{ending}", env!("CARGO_MANIFEST_DIR")));
        let output = Scene::new().output(&["test", "--managed", &policy, &cases]);
        assert_says(&said(&output), &[" 0 failed, 0 rules not reached"]);
        assert!(output.status.success() && !said(&output).contains("warning"), "{}", said(&output));
    }
}

#[test]
fn a_difference_fails_and_an_unreached_rule_is_named() {
    let scene = Scene::new().with_policy("allow = ['Bash(make *)']\ndeny = ['Bash(rm *)']");
    let line = |command, expect| json!({ "tool": "Bash", "input": { "command": command }, "expect": expect });
    let file = scene.write(
        "cases",
        &format!("\u{feff}# Builds\r\n{}\r\n\r\n{}\r\n", line("make a", "Allow"), line("make b", "deny")),
    );
    let output = scene.output(&["test", &file]);
    assert_eq!(output.status.code(), Some(1));
    assert_says(
        &said(&output),
        &["cases:4: Bash: expected deny, got allow", "Bash(rm *)", "1 passed, 1 failed, 1 rule not reached"],
    );
}

#[test]
fn a_file_that_tests_nothing_is_refused() {
    let scene = Scene::new();
    for (text, why) in [
        ("", "has no case"),
        (r#"{"tool": "Bash"}"#, "expect"),
        (r#"{"tool": "Bash", "expect": "maybe"}"#, "no decision"),
        (r#"{"tool": "a", "arguments": {}, "expect": "ask"}"#, "under `input`"),
    ] {
        let output = scene.output(&["test", &scene.write("cases", text)]);
        assert_eq!(output.status.code(), Some(2));
        assert_says(&said(&output), &[why]);
    }
}

#[test]
fn a_batch_is_a_sequence_and_leaves_no_count() {
    let scene = Scene::new()
        .with_policy(&("allow = ['mcp__srv']\n".to_owned() + &rule("deny", "mcp__srv", "over = '1/1h'")));
    let lines = scene.write("lines", &"{\"tool\": \"mcp__srv__a\", \"input\": {\"n\": 1.5}}\n".repeat(2));
    for _ in 0..2 {
        let output = scene
            .command(&["check", "--batch"])
            .stdin(std::fs::File::open(&lines).unwrap())
            .output()
            .unwrap();
        let decisions = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        assert_eq!(
            decisions.map(|line| line.unwrap()["decision"].take()).collect::<Vec<_>>(),
            ["allow", "deny"]
        );
    }
}
