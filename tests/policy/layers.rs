//! The five layers, and what a repository may say before and after it is trusted.

use crate::setup::{Place, assert_holds};

const PROJECT: &str = ".countersign/policy.toml";
const LOCAL: &str = ".countersign/local.toml";
const USER: &str = "../state/policy.toml";

fn mode(place: &Place, options: &[&str]) -> String {
    let stdout = place.run(&[&["check", "Bash", "ls"], options].concat()).stdout;
    stdout.lines().find_map(|line| line.strip_prefix("mode:")).unwrap().trim().to_owned()
}

#[test]
fn rules_merge_across_layers_and_name_their_own() {
    let place = Place::new();
    place.write("m.toml", "deny = ['Bash(a)']\nallow = ['Bash(e)']").write(LOCAL, "deny = ['Bash(c)']");
    place.write(PROJECT, "deny = ['Bash(d)']").write(USER, "deny = ['Bash(e)']\nallow = ['Bash(a)']");
    let decisions = place.decide(&["--managed", "m.toml", "--deny", "Bash(b)"], &["a", "b", "c", "d", "e"]);
    let said: Vec<_> = decisions
        .iter()
        .map(|own| format!("{} {} {}", own["decision"], own["policy_layer"], own["source"]).replace('"', ""))
        .collect();
    assert_eq!(
        said,
        ["deny managed managed", "deny cli user", "deny local repo", "deny project repo", "deny user user"]
    );
}

#[test]
fn a_setting_comes_from_the_strongest_layer_that_has_it() {
    let place = Place::new();
    place.write(USER, "mode = 'plan'");
    assert_eq!(mode(&place, &[]), "plan");
    place.write(PROJECT, "mode = 'acceptEdits'").run(&["trust"]);
    assert_eq!(mode(&place, &[]), "acceptEdits");
    place.write(LOCAL, "mode = 'manual'").run(&["trust"]);
    assert_eq!(mode(&place, &[]), "default");
    place.write("a.toml", "mode = 'auto'").write("b.toml", "mode = 'dontAsk'");
    assert_eq!(mode(&place, &["--policy", "a.toml", "--policy", "b.toml"]), "dontAsk");
    assert_eq!(mode(&place, &["--policy", "a.toml", "--mode", "plan"]), "plan");
    assert_eq!(mode(&place, &["--managed", "b.toml", "--mode", "plan"]), "dontAsk");
}

#[test]
fn a_repository_only_tightens_until_it_is_trusted_and_again_once_it_changes() {
    let place = Place::new();
    let policy = "mode = 'acceptEdits'\nadditional_directories = ['/etc']\nallow = ['Bash(make *)']\ndeny = ['Bash(ls *)']";
    let calls = ["make", "@Edit a", "@Read /etc/hosts", "ls"];
    place.write(PROJECT, policy);
    assert_eq!(place.verdicts(&[], &calls), "ask ask ask deny");
    assert_holds(&place.run(&["check", "Bash", "make"]).stderr, "countersign trust");
    assert_holds(&place.run(&["trust"]).stdout, "allow Bash(make *)");
    assert_eq!(place.verdicts(&[], &calls), "allow allow allow deny");
    place.write(PROJECT, &policy.replace("make *", "make*"));
    assert_eq!(place.verdicts(&[], &calls), "ask ask ask deny");
    place.write(PROJECT, policy).run(&["trust", "--revoke"]);
    assert_eq!(place.verdicts(&[], &calls), "ask ask ask deny");
}

#[test]
fn an_untrusted_repository_narrows_the_users_bounds_and_never_widens_them() {
    let place = Place::new();
    place.write(USER, "mode = 'dontAsk'\nallow_network = false\nallowed_tools = ['Read', 'WebFetch', 'mcp__a']\nallow = ['mcp__a', 'WebFetch', 'Bash']");
    place.write(
        PROJECT,
        "mode = 'plan'\nallow_network = true\nallowed_tools = ['Bash', 'WebFetch', 'mcp__a__b']",
    );
    let calls = ["ls", "@Read a", "@WebFetch https://a.test", "@mcp__a__b", "@mcp__a__c"];
    assert_eq!(place.verdicts(&[], &calls), "deny deny deny allow deny");
}

#[test]
fn even_a_trusted_repository_gets_no_bypass_and_no_blanket_shell() {
    let place = Place::new();
    place.write(USER, "bypass_mode = 'prohibited'");
    place.write(PROJECT, "mode = 'bypassPermissions'\nbypass_mode = 'allowed'\nallow = ['Bash', 'Bash(*)', 'Bash(sh -c *)']").run(&["trust"]);
    assert_eq!(place.verdicts(&[], &["make", "sh -c make"]), "ask ask");
    assert_eq!(mode(&place, &["--mode", "bypassPermissions"]), "default");
}

#[test]
fn trust_covers_a_repositorys_imports_and_leaves_the_users_own_files_free_to_change() {
    let place = Place::new();
    let allowing = |command| format!(r#"{{"permissions": {{"allow": ["Bash({command})"]}}}}"#);
    place.write(PROJECT, "import = ['../.claude/settings.json', '~/mine.json']");
    place.write(".claude/settings.json", &allowing("a")).write("../home/mine.json", &allowing("b"));
    assert_eq!(place.verdicts(&[], &["a", "b"]), "ask ask");
    place.run(&["trust"]);
    assert_eq!(place.verdicts(&[], &["a", "b", "@Edit .claude/settings.json"]), "allow allow deny");
    place.write(".claude/settings.json", &allowing("c")).write("../home/mine.json", &allowing("d"));
    assert_eq!(place.verdicts(&[], &["c", "d"]), "ask allow");
}

#[test]
fn a_workspace_inside_a_repository_gets_its_policy() {
    let place = Place::new();
    place.write(".git/HEAD", "").write("web/a", "").write(PROJECT, "deny = ['Read(/a)', 'Read(./b)']");
    assert_eq!(
        place.verdicts(&["--workspace", "web"], &["@Read ../a", "@Read a", "@Read b"]),
        "deny allow deny"
    );
}

#[test]
fn imports_that_form_a_circle_are_read_once() {
    let place = Place::new();
    place.write("a.toml", "import = ['b.toml']").write("b.toml", "import = ['a.toml']\ndeny = ['Bash(b)']");
    assert_eq!(place.verdicts(&["--policy", "a.toml"], &["b"]), "deny");
    assert_eq!(place.findings(&["--policy", "a.toml"]).len(), 0);
}

#[test]
fn a_broken_or_absent_policy_cannot_be_trusted() {
    let place = Place::new();
    assert_eq!(place.run(&["trust"]).status, 2);
    assert_eq!(place.write(PROJECT, "alow = []").run(&["trust"]).status, 2);
    assert!(!place.root.join("state/trust.toml").exists());
}
