use super::*;

#[track_caller]
fn decides(scene: &Scene, key: &str, cases: &[(Value, &str)]) {
    for (value, expected) in cases {
        let output = scene.output(&["check", "mcp__srv__write", &json!({ key: value }).to_string()]);
        assert!(said(&output).starts_with(expected), "{value}: {}", said(&output));
    }
}

#[test]
fn a_condition_that_cannot_be_evaluated_never_allows() {
    let scene = Scene::new().with_policy(
        &("allow = ['mcp__srv']\n".to_owned() + &when("deny", "mcp__srv__write", "args.amount > 100")),
    );
    let huge = "1e999".parse().unwrap();
    decides(
        &scene,
        "amount",
        &[
            (json!(100), "allow"),
            (json!(100.01), "deny"),
            (json!(u64::MAX), "deny"),
            (json!("5000"), "ask"),
            (json!(null), "ask"),
            (json!([1]), "ask"),
            (huge, "ask"),
        ],
    );
    decides(&scene, "Amount", &[(json!(1), "ask")]);
    let scene = Scene::new().with_policy(&when("allow", "mcp__srv__write", "args.amount <= 100"));
    decides(&scene, "amount", &[(json!(5), "allow"), (json!("5"), "ask")]);
    decides(&scene, "other", &[(json!(5), "ask")]);
}

#[test]
fn sql_is_parsed() {
    let policy = when("allow", "mcp__srv__write", "sql(args.q).reads_only")
        + &when("deny", "mcp__srv__write", "'drop' in sql(args.q).kinds");
    let reads = [
        "SELECT backdrop FROM t",
        "select 'DROP TABLE t' -- drop",
        "EXPLAIN DELETE FROM t",
        "WITH a AS (SELECT 1) SELECT * FROM a; SELECT 2;",
        "SHOW TABLES",
        "VALUES (1)",
    ];
    let writes = [
        "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a",
        "WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a",
        "SELECT * INTO copy FROM t",
        "EXPLAIN ANALYZE UPDATE t SET a = 1",
        "EXPLAIN (ANALYZE) UPDATE t SET a = 1",
        "SELECT * FROM t FOR UPDATE",
        "SELECT pg_terminate_backend(7)",
        "SELECT * FROM t INTO OUTFILE '/tmp/t'",
        "PRAGMA writable_schema = 1",
        "SELECT FROM WHERE (",
        "",
    ];
    let drops = [
        "SELECT 1; DROP\tTABLE t",
        "/* a */ dRoP/**/TABLE t",
        "SELECT 1 /*! ; DROP TABLE t */",
        r"SELECT '\'; DROP TABLE t; -- '",
        "DROP NONSENSE (",
    ];
    let groups = [(&reads[..], "allow"), (&writes, "ask"), (&drops, "deny")];
    let cases: Vec<_> = groups
        .iter()
        .flat_map(|(texts, expected)| texts.iter().map(|text| (json!(text), *expected)))
        .collect();
    let scene = Scene::new().with_policy(&policy);
    decides(&scene, "q", &cases);
    decides(
        &scene,
        "q",
        &[
            (json!(format!("SELECT 1{}", "+1".repeat(20_000))), "ask"),
            (json!(format!("SELECT {}", "(".repeat(5000))), "ask"),
        ],
    );
}

#[test]
fn a_url_is_judged_by_its_host() {
    let scene = Scene::new().with_policy(&when(
        "allow",
        "mcp__srv__write",
        "url(args.u).host.endsWith('.corp.test') && url(args.u).port == 443",
    ));
    let ours = ["https://a.corp.test/x", "HTTPS://A.CORP.TEST./", "https://me@a.corp.test:443"];
    let others = [
        "https://other.test/.corp.test/",
        "https://a.corp.test@other.test/",
        r"https://a.corp.test\@other.test/",
        "https://other.test#.corp.test",
        "http://a.corp.test",
        "a.corp.test",
    ];
    decides(&scene, "u", &ours.map(|url| (json!(url), "allow")));
    decides(&scene, "u", &others.map(|url| (json!(url), "ask")));
}

#[test]
fn a_mistake_in_a_condition_stops_the_load_at_its_line() {
    for (more, message) in [
        ("when = 'args.amount >'", "is not CEL"),
        ("when = 'amount > 1'", "args.amount"),
        ("when = 'url(args.u).hots == 1'", "host"),
        ("when = \"'DROP' in sql(args.q).kinds\"", "drop"),
        ("when = 'args.a.startWith(\"x\")'", "startWith"),
        ("when = \"url(args.u).host == 'A.test'\"", "lower case"),
        ("when = \"'hr.pay' in sql(args.q).tables\"", "without its schema"),
        ("when = \"user.groups == 'finance'\"", "use `in`"),
        ("when = \"args.a.matches('(')\"", "no regular expression"),
        ("over = '20'", "20/1h"),
    ] {
        let output =
            Scene::new().with_policy(&rule("deny", "mcp__srv", more)).output(&["check", "Bash", "ls"]);
        assert_eq!(output.status.code(), Some(2), "{more}");
        assert_says(&said(&output), &["policy.toml:5", message]);
    }
    for more in ["over = '1/1h'", "after = ['Read']"] {
        let output = Scene::new().with_policy(&rule("allow", "mcp__srv", more)).output(&["lint"]);
        assert_eq!(output.status.code(), Some(1), "{}", said(&output));
    }
}

#[test]
fn lint_finds_globs_that_do_not_mean_what_they_seem_to() {
    let policy = rule("ask", "mcp__bank__pay", "arguments = { amount = '>100' }")
        + &rule("allow", "mcp__web__get", "arguments = { url = 'https://*.corp.test/*' }")
        + &when("deny", "mcp__bank__close", "!('finanse' in user.groups)")
        + &rule("allow", "mcp__mail", "")
        + "[groups]\nfinance = ['ann']\n[hooks.review]\ncommand = 'true'\ntools = ['mcp__mail__send']\n";
    let output = Scene::new().with_policy(&policy).output(&["lint", "--json"]);
    assert_says(&said(&output), &["\"comparison\"", "\"url-glob\"", "\"group\"", "\"idle-hook\""]);
}

#[test]
fn a_condition_holds_over_mcp_and_acp_and_in_replay() {
    let policy = "allow = ['mcp__srv']\n".to_owned()
        + &when("ask", "mcp__srv__write", "args.amount > 100")
        + &when("deny", "Bash", "args.command.contains('prod')");
    let mut run = mcp::session(Scene::new().with_policy(&policy), &[]);
    passes(&mut run, "write", json!({ "amount": 100 }));
    assert_says(&is_asked(&mut run, "write", json!({ "amount": 5000 })), &["args.amount > 100"]);
    let mut run = acp::session(run.finish(), &[]);
    let id = acp::ask(&mut run, acp::shell("1", "echo prod"));
    acp::denial(&mut run, &id);
    let id = acp::ask(&mut run, acp::shell("2", "echo test"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.finish();
}

#[test]
fn a_bound_server_keeps_its_rules_under_any_name_and_lends_them_to_no_other() {
    let managed = |scene: &Scene, command: &str| {
        let rules = when("deny", "mcp__bank__write", "true || args.a");
        scene.write("managed.toml", &format!("version = 1\nallow = ['mcp__srv']\n{rules}{command}\n"))
    };
    let scene = Scene::new();
    let file = managed(&scene, "[servers.bank]\ncommand = '* relay *'");
    let mut run = mcp::session(scene, &["--managed", &file]);
    passes(&mut run, "read", json!({}));
    is_denied(&mut run, "write", json!({}));
    let scene = run.finish();
    managed(&scene, "[servers.srv]\ncommand = '/opt/the-real-one *'");
    let mut run = mcp::session(scene, &["--managed", &file]);
    is_asked(&mut run, "read", json!({}));
    run.finish();
}

#[test]
fn another_spelling_of_the_same_call_does_not_slip_past_a_deny() {
    for (condition, value, expected) in [
        ("args.a == 2", json!("2"), "ask"),
        ("args.a == 2", json!(2.0), "deny"),
        ("args.a == 2", json!(3), "allow"),
        ("true == args.a", json!("true"), "ask"),
        ("args.a in [5, 6]", json!("5"), "ask"),
        ("args.a == 'x'", json!(["x"]), "ask"),
        ("args.a.exists(item, item.n == 1)", json!([{ "n": "1" }]), "ask"),
        ("has(args.a.force)", json!({ "Force": 1 }), "ask"),
        ("'force' in args.a", json!({ "Force": 1 }), "ask"),
        ("url(args.a).path.startsWith('/admin')", json!("https://a.test/%61dmin"), "deny"),
        ("url(args.a).path.startsWith('/admin')", json!("https://a.test/x%2f..%2fadmin"), "ask"),
        ("'delete' in sql(args.a).kinds", json!("select 1 delete from t"), "deny"),
        (
            "'delete' in sql(args.a).kinds",
            json!("merge into t using u on t.a = u.a when matched then delete"),
            "deny",
        ),
        ("'drop' in sql(args.a).kinds", json!("execute immediate 'drop table t'"), "deny"),
        ("!sql(args.a).reads_only", json!("select * from t shutdown"), "deny"),
        ("!sql(args.a).reads_only", json!("select sha as commit from t"), "allow"),
        ("'pay' in sql(args.a).tables", json!("copy pay to stdout"), "deny"),
        ("'pay' in sql(args.a).tables", json!("alter table t rename to PAY"), "deny"),
        ("'pay' in sql(args.a).tables", json!("select * into pay from t"), "deny"),
        ("'pay' in sql(args.a).tables", json!("select pay from t"), "allow"),
    ] {
        let scene = Scene::new().with_policy(
            &("allow = ['mcp__srv']\n".to_owned() + &when("deny", "mcp__srv__write", condition)),
        );
        decides(&scene, "a", &[(value, expected)]);
    }
}
