//! What each release stored, as `freeze` kept it, still opens and means the same.
//! The signing keys there were made for this, and guard nothing.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;

use support::{Scene, mcp};

/// Puts a release's files where they were, and gives the scene's folders the place of those that they name.
fn restore(scene: &Scene, release: &Path, relative: &Path) {
    let (from, to) = (release.join(relative), scene.path(relative.to_str().unwrap()));
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        from.read_dir()
            .unwrap()
            .for_each(|entry| restore(scene, release, &relative.join(entry.unwrap().file_name())));
    } else if let Some(text) =
        fs::read_to_string(&from).ok().filter(|_| !relative.starts_with("state/journal"))
    {
        fs::write(to, text.replace("/home/dev/shop", &scene.path("workspace"))).unwrap();
    } else {
        fs::copy(from, to).unwrap();
    }
}

fn each_release(check: impl Fn(Scene)) {
    for version in ["0.1.0", "0.2.0"] {
        let scene = Scene::new();
        restore(
            &scene,
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases").join(version),
            "".as_ref(),
        );
        check(scene);
    }
}

#[test]
fn policies_trust_grants_and_pins_decide_as_they_did() {
    each_release(|scene| {
        scene.printed(&["lint"]);
        for (tool, argument, verdict) in [
            ("Bash", "cat .env", "deny"),
            ("Bash", "git push", "ask"),
            ("Bash", "make test", "allow"),
            ("mcp__echo__get_time", "{}", "allow"),
            ("mcp__echo__echo", "{}", "allow"),
        ] {
            let output = scene.output(&["check", tool, argument]);
            assert!(output.stdout.starts_with(verdict.as_bytes()), "{argument}: {output:?}");
        }
        assert!(scene.output(&["check", "mcp__echo__big"]).stderr.is_empty(), "its pin is gone");
    });
}

#[test]
fn journals_verify_and_replay_and_a_new_run_joins_them_and_uses_the_inbox() {
    each_release(|scene| {
        let before = scene.journals().len();
        assert!(before >= 3);
        let mut run = mcp::session(scene, &["--approvals", "inbox"]);
        let request = mcp::call(&mut run.client, "write", serde_json::json!({}));
        let listed = || serde_json::from_str(&run.scene.printed(&["approvals", "list", "--json"])).ok();
        let question: serde_json::Value = support::eventually("the question", listed);
        run.scene.printed(&["approvals", "allow", question["request_id"].as_str().unwrap()]);
        mcp::complete(&mut run.client, &mut run.far, &request);
        let scene = run.finish();
        assert_eq!(scene.printed(&["audit", "verify", "all"]).matches(": verified").count(), before + 1);
        assert!(
            scene.printed(&["audit", "show", "all", "--decision", "approved"]).contains("mcp__echo__big")
        );
    });
}

#[test]
fn a_wrapped_file_is_undone() {
    each_release(|scene| {
        let file = scene.path("workspace/.mcp.json");
        let original = fs::read_to_string(format!("{file}.countersign.bak")).unwrap();
        scene.printed(&["wrap", "--undo", &file]);
        assert_eq!(fs::read_to_string(file).unwrap(), original);
    });
}
