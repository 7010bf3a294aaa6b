use super::*;

fn limited(limit: &str) -> Scene {
    Scene::new().with_policy(
        &("allow = ['mcp__srv']\n".to_owned()
            + &rule("deny", "mcp__srv__write", &format!("over = '{limit}'"))),
    )
}

#[test]
fn a_count_outlasts_a_restart() {
    let mut run = mcp::session(limited("3/1h"), &[]);
    (0..2).for_each(|_| passes(&mut run, "write", json!({})));
    passes(&mut run, "read", json!({}));
    let mut run = mcp::session(run.finish(), &[]);
    assert!(said(&run.scene.output(&["check", "mcp__srv__write"])).starts_with("allow"));
    passes(&mut run, "write", json!({}));
    assert_says(&is_denied(&mut run, "write", json!({})), &["The limit is 3 in 1h"]);
    assert!(said(&run.scene.output(&["check", "mcp__srv__write"])).starts_with("deny"));
    passes(&mut run, "read", json!({}));
    run.finish();
}

#[test]
fn parallel_calls_through_several_proxies_do_not_pass_the_limit() {
    let shared = limited("20/1h");
    let mut runs: Vec<_> = (0..3)
        .map(|_| {
            let (scene, socket) = (Scene::new(), shared.puppet());
            let mut command = shared.command(&["mcp", "--name", "srv", "--"]);
            command.args(&socket.command);
            let mut run = scene.run(command, &socket);
            mcp::initialize(&mut run.client, &mut run.far, json!({}));
            mcp::list(&mut run.client, &mut run.far, mcp::tools());
            run
        })
        .collect();
    for _ in 0..30 {
        runs.iter_mut().for_each(|run| drop(mcp::call(&mut run.client, "write", json!({}))));
    }
    let forwarded = runs.iter_mut().map(|run| {
        run.client.notify("_test/end", json!({}));
        std::iter::repeat_with(|| run.far.receive())
            .take_while(|message| message["method"] == "tools/call")
            .count()
    });
    assert_eq!(forwarded.sum::<usize>(), 20);
}

#[test]
fn calls_that_wait_for_a_person_do_not_pass_the_limit() {
    let mut run =
        mcp::session(Scene::new().with_policy(&rule("deny", "mcp__srv__write", "over = '1/1h'")), &[]);
    let ids = [1, 2].map(|number| mcp::call(&mut run.client, "write", json!({ "number": number })));
    let forms = [1, 2].map(|_| run.client.expect("elicitation/create"));
    run.client.respond(&forms[0], mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &ids[0]);
    run.client.respond(&forms[1], mcp::choose("allow_once"));
    mcp::denial(&mut run.client, &ids[1]);
    run.assert_quiet();
    run.finish();
}

#[test]
fn a_question_names_the_call_that_marked_the_session() {
    let policy =
        "allow = ['mcp__srv']\n".to_owned() + &rule("ask", "mcp__srv__write", "after = ['mcp__srv__fetch']");
    let mut run = mcp::session(Scene::new().with_policy(&policy), &[]);
    passes(&mut run, "write", json!({}));
    passes(&mut run, "fetch", json!({}));
    assert_says(&is_asked(&mut run, "write", json!({})), &["mcp__srv__fetch (perm_"]);
    let mut run = mcp::session(run.finish(), &[]);
    passes(&mut run, "write", json!({}));
    run.finish();
}

#[test]
fn a_restored_session_stays_marked() {
    let policy = "allow = ['Bash(curl *)', 'Bash(mail *)']\n".to_owned()
        + &rule("deny", "Bash(mail *)", "after = ['Bash(curl *)']");
    let mut run = acp::session(Scene::new().with_policy(&policy), &[]);
    let id = acp::ask(&mut run, acp::shell("1", "ls && curl example.test"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let mut run = acp::start(run.finish(), &[], 1);
    let params = json!({ "sessionId": "s", "cwd": run.scene.path("workspace"), "mcpServers": [] });
    let id = run.client.request("session/load", params);
    let request = run.far.expect("session/load");
    run.far.respond(&request, json!({}));
    run.client.response(&id);
    let id = acp::ask(&mut run, acp::shell("2", "mail someone"));
    assert_says(&acp::denial(&mut run, &id).to_string(), &["Earlier in this session"]);
    acp::open(&mut run, json!([]), json!({ "sessionId": "other" }));
    let id = acp::ask_in(&mut run, "other", acp::shell("3", "mail someone"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.finish();
}

#[test]
fn a_replay_under_a_new_limit_counts_the_recorded_calls() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    (0..5).for_each(|_| passes(&mut run, "write", json!({})));
    let scene = run.finish();
    let file = scene.write(
        "new.toml",
        &format!("version = 1\nallow = ['mcp__srv']\n{}", rule("deny", "mcp__srv__write", "over = '3/1h'")),
    );
    let output = said(&scene.output(&["replay", "last", "--policy", &file]));
    assert_eq!(output.matches("The limit is 3").count(), 2, "{output}");
}

#[test]
fn counts_and_marks_of_version_1_are_read() {
    let policy = "allow = ['Bash(make *)']\n".to_owned()
        + &rule("deny", "Bash(make a)", "over = '2/1h'")
        + &rule("deny", "Bash(make b)", "after = ['Bash(curl *)']");
    let scene = Scene::new().with_policy(&policy);
    let mut run = acp::session(scene, &["--allow", "Bash(curl *)"]);
    let id = acp::ask(&mut run, acp::shell("first", "make a; curl example.test"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    for (folder, text) in
        [("state/counts", include_str!("counts-1.txt")), ("state/marks", include_str!("marks-1.toml"))]
    {
        let file = std::fs::read_dir(run.scene.path(folder)).unwrap().next().unwrap().unwrap();
        std::fs::write(file.path(), text).unwrap();
    }
    for (call, why) in [("make a", "2 have run"), ("make b", "perm_019b76da")] {
        let id = acp::ask(&mut run, acp::shell(call, call));
        assert_says(&acp::denial(&mut run, &id).to_string(), &[why]);
    }
}
