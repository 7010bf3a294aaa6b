use wiremock::ResponseTemplate;

use super::endpoint::Endpoint;
use super::*;

#[test]
fn only_questions_that_reach_a_person_are_announced() {
    let picky = hook("picky", "grep -q make && echo allow || echo pass");
    let mut run =
        session(&format!("{picky}[notify.desk]\ncommand = 'echo \"$COUNTERSIGN_SUMMARY\" >> ~/said'"));
    passes_unasked(&mut run, "make");
    reaches_the_person(&mut run, "cargo build");
    assert_eq!(written(&run.scene, "said"), "Approval needed: Bash: cargo build\n");
    replayed(run);
}

#[test]
fn a_notification_has_no_say_and_its_failure_is_reported() {
    let mut run = session("[notify.a]\ncommand = 'echo allow'\n[notify.b]\ncommand = 'exit 1'");
    let id = wants(&mut run, "make");
    let said = "The notification `b` failed: it exited with status 1.";
    support::eventually("the warning", || run.scene.stderr().contains(said).then_some(()));
    acp::answer(&mut run, "deny");
    assert_eq!(acp::heard(&mut run, &id), "no");
}

#[test]
fn a_chat_gets_inert_text_without_secrets_at_an_address_that_is_not_recorded() {
    let chat = Endpoint::new(ResponseTemplate::new(200));
    let scene = Scene::new().with_policy("[notify.chat]\ntimeout = '1m'\nurl_env = 'CHAT'");
    let mut run = start(scene, &["mcp", "--name", "srv"], &[("CHAT", &format!("{}/{SECRET}", chat.url()))]);
    mcp::initialize(&mut run.client, &mut run.far, json!({ "elicitation": {} }));
    mcp::list(&mut run.client, &mut run.far, mcp::tools());
    let token = format!("ghp_{}", "a1B2".repeat(9));
    mcp::call(&mut run.client, "write", json!({ "text": format!("` <!channel> {token}") }));
    let id = run.client.expect(ELICIT)["params"]["_meta"][mcp::ID].take();
    let body = support::eventually("the notification", || chat.bodies().pop());
    let text = body["text"].as_str().unwrap();
    assert!(text.contains("&lt;!channel&gt; MASKED-") && text.matches('`').count() == 2, "{text}");
    assert!(body["context"]["request_id"] == id && !body.to_string().contains(&token));
    assert!(!json!(run.finish().records()).to_string().contains(SECRET));
}
