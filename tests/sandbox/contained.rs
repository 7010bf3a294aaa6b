//! What passes in contained mode, and what the model hears when the sandbox is in the way.

use std::process::Command;

use serde_json::json;

use crate::support::Scene;
use crate::{decide, verdict};

const POLICY: &str = "mode = 'contained'\nfilesystem.read = ['/tmp', '~/..']\ndeny = ['Read(.env)']\nask = ['Bash(make deploy)']\n\
    sandbox.toolchains = ['npm']\nnetwork.allow = ['github.com', 'api.github.com']\n";

/// A repository with a committed, a changed, an untracked and an ignored file, each in a folder of that name.
fn project(policy: &str) -> Scene {
    let scene = Scene::new().with_policy(policy);
    let script = "git init -q; mkdir committed changed untracked ignored; echo 'ignored\n.env' > .gitignore; \
        touch committed/a changed/a ignored/a .env; git add .; git -c user.name=test -c user.email=test@example.com commit -qm first; \
        echo x > changed/a; touch untracked/a";
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(scene.path("workspace"))
            .status()
            .unwrap()
            .success()
    );
    scene
}

#[track_caller]
fn assert_all(scene: &Scene, expected: &str, commands: &[&str]) {
    let wrong: Vec<_> =
        commands.iter().filter(|command| verdict(scene, &[], "Bash", command) != expected).collect();
    assert!(wrong.is_empty(), "not {expected}: {wrong:?}");
}

#[test]
fn what_the_sandbox_holds_passes() {
    let scene = project(POLICY);
    let commands = [
        "npm install left-pad && node build.js > out.txt",
        "python3 -c 'print(1)'",
        "rm -rf ignored committed missing",
        "git rebase main && git commit --amend --no-edit",
        "curl -X POST -d a=1 localhost:3000/api",
        "curl https://registry.npmjs.org/left-pad",
        "grep -r TOKEN .",
        "./serve --settings .env",
        "for file in $(ls); do wc -l \"$file\"; done",
        "cat /etc/hosts",
        "countersign outside 'git push'",
    ];
    assert_all(&scene, "allow", &commands);
    assert_eq!(verdict(&scene, &[], "Edit", "src/main.rs"), "allow");
    assert_eq!(verdict(&scene, &[], "WebFetch", "https://github.com/x"), "allow");
}

#[test]
fn what_it_does_not_hold_asks() {
    let scene = project(POLICY);
    let commands = [
        "make deploy",
        "curl https://example.com",
        "git push",
        "gh pr merge 1",
        "npm publish",
        "curl -X DELETE https://api.github.com/repos/a/b",
        "wget --post-data a https://github.com",
        "rm -rf changed",
        "rm untracked/a",
        "mv untracked gone && rm -rf gone",
        "rm -rf \"$folder\"",
        "git reset --hard",
        "git clean -fd",
        "git branch -D topic",
        "echo x > .npmrc",
        "eval \"$code\"",
    ];
    assert_all(&scene, "ask", &commands);
    assert_eq!(verdict(&scene, &[], "WebFetch", "https://example.com"), "ask");
    assert_eq!(decide(&scene, &[], "mcp__notes__write", json!({}))["decision"], "ask");
    let why =
        decide(&scene, &[], "Bash", json!({ "command": "rm -r untracked" }))["justification"].to_string();
    assert!(why.contains("untracked, which git does not have"), "{why}");
}

#[test]
fn a_call_that_cannot_work_is_refused_with_the_line_that_would_lift_the_limit() {
    let scene = project("sandbox_mode = 'workspace-write'\nfilesystem.read = ['/tmp']\n");
    for (command, line) in [
        ("git commit -m x", "`sandbox.git = true`"),
        ("touch /srv/site/index.html", r#"`filesystem.write = ["/srv/site"]`"#),
        ("sudo make install", "no program gains privileges"),
    ] {
        let decision = decide(&scene, &[], "Bash", json!({ "command": command }));
        assert_eq!(decision["decision"], "deny");
        assert!(decision["justification"].as_str().unwrap().contains(line), "{decision}");
    }
    assert_all(
        &project(POLICY),
        "deny",
        &["cat .env", "git config core.hooksPath x", "touch .git/hooks/pre-commit"],
    );
}

#[test]
fn the_mode_starts_its_sandbox_or_does_not_start() {
    let scene = project("sandbox_mode = 'danger-full-access'");
    assert_eq!(verdict(&scene, &["--mode", "contained"], "Edit", "/srv/x"), "deny");
    let refused = scene
        .command(&["check", "--mode", "contained", "--sandbox", "external", "Bash", "ls"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("needs Countersign's own sandbox"),
        "{refused:?}"
    );
    let mut without_bubblewrap = scene.command(&["mcp", "--mode", "contained", "--", "/bin/true"]);
    assert_eq!(without_bubblewrap.env("PATH", "/nowhere").output().unwrap().status.code(), Some(2));
}

#[test]
fn an_untrusted_repository_neither_chooses_the_mode_nor_takes_its_sandbox_away() {
    let scene = project("");
    scene.write("workspace/.countersign/policy.toml", "mode = 'contained'");
    assert_eq!(verdict(&scene, &[], "Bash", "make"), "ask");
    let scene = scene.with_policy("mode = 'contained'");
    scene.write("workspace/.countersign/policy.toml", "mode = 'default'");
    assert_eq!(
        [verdict(&scene, &[], "Bash", "make"), verdict(&scene, &[], "Edit", "/srv/x")],
        ["ask", "deny"]
    );
}
