//! How the layers' sandbox settings add up.

use crate::support::Scene;
use crate::verdict;

const REPOSITORY: &str = "workspace/.countersign/policy.toml";

#[test]
fn an_untrusted_repository_opens_nothing_until_it_is_trusted() {
    let scene =
        Scene::new().with_policy("sandbox_mode = 'read-only'\nfilesystem.deny = ['/opt/keys']\n[network]");
    let loosening = "sandbox_mode = 'danger-full-access'\napproval_policy = 'never'\n\
        filesystem = { write = ['/opt/out'], read = ['/opt/keys/a'] }\nnetwork.allow = ['example.com']";
    scene.write(REPOSITORY, loosening);
    let calls =
        [("Bash", "make"), ("Edit", "/opt/out/a"), ("Read", "/opt/keys/a"), ("Network", "example.com:443")];
    let verdicts = || calls.map(|(tool, argument)| verdict(&scene, &[], tool, argument));
    assert_eq!(verdicts(), ["ask", "deny", "deny", "ask"]);
    assert!(scene.output(&["trust"]).status.success());
    assert_eq!(verdicts(), ["allow"; 4]);
}

#[test]
fn an_untrusted_repository_tightens() {
    let scene = Scene::new().with_policy(
        "sandbox_mode = 'external'\napproval_policy = 'on-request'\nnetwork.allow = ['*.example.com']",
    );
    let tightening = "sandbox_mode = 'read-only'\napproval_policy = 'untrusted'\nfilesystem.deny = ['keys']\n\
        network = { deny = ['a.example.com'], unlisted = 'deny' }";
    scene.write(REPOSITORY, tightening);
    for (tool, argument, expected) in [
        ("Bash", "make", "ask"),
        ("Edit", "a", "deny"),
        ("Read", "keys/a", "deny"),
        ("Network", "a.example.com:443", "deny"),
        ("Network", "example.net:443", "deny"),
        ("Network", "b.example.com:443", "allow"),
    ] {
        assert_eq!(verdict(&scene, &[], tool, argument), expected, "{argument}");
    }
}

#[test]
fn an_untrusted_repository_cannot_pick_a_mode_or_a_policy_that_only_looks_stricter() {
    let user = "sandbox_mode = 'external'\napproval_policy = 'never'\nmode = 'acceptEdits'";
    let scene = Scene::new().with_policy(user);
    scene.write(REPOSITORY, "mode = 'default'\napproval_policy = 'untrusted'");
    assert_eq!(verdict(&scene, &[], "Bash", "make"), "deny");
}

#[test]
fn lists_add_up_but_a_weaker_layer_reopens_nothing() {
    let scene =
        Scene::new().with_policy("[filesystem]\nwrite = ['/opt/a', '/opt/keys/mine']\ndeny = ['/opt/b/c']");
    let flag = scene.write(
        "flag.toml",
        "sandbox_mode = 'read-only'\n[filesystem]\nwrite = ['/opt/b']\ndeny = ['/opt/keys']",
    );
    for (path, expected) in
        [("/opt/a/x", "ask"), ("/opt/b/x", "ask"), ("/opt/b/c/x", "deny"), ("/opt/keys/mine", "deny")]
    {
        assert_eq!(verdict(&scene, &["--policy", &flag], "Edit", path), expected, "{path}");
    }
}

#[test]
fn a_managed_list_that_opens_is_the_whole_list() {
    let scene =
        Scene::new().with_policy("allow = ['WebFetch(domain:example.net)']\nnetwork.allow = ['example.org']");
    let managed = scene.write("managed.toml", "network = { allow = ['example.com'], unlisted = 'deny' }");
    for (host, expected) in [("example.com", "allow"), ("example.org", "deny"), ("example.net", "deny")] {
        assert_eq!(verdict(&scene, &["--managed", &managed], "Network", host), expected, "{host}");
    }
}
