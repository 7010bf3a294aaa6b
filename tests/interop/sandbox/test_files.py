"""What a confined process can do with files."""

import os
import subprocess

from scene import COUNTERSIGN, PATIENCE, Scene

COMMIT = "git -c user.name=test -c user.email=test@example.com commit -qm change"


class Files(Scene):
    def test_writes_succeed_inside_and_fail_outside(self):
        outside = self.put("home/notes.txt", "mine\n")
        self.works("mkdir -p a/b && echo x > a/b/c", "cat ~/notes.txt", 'f=$(mktemp) && rm "$f"')
        self.fails("echo x > ~/notes.txt", "rm ~/notes.txt", "touch ../new")
        self.assertEqual((outside.read_text(), (self.workspace / "a/b/c").read_text()), ("mine\n", "x\n"))

    def test_read_only_leaves_only_a_temporary_folder_of_its_own(self):
        self.policy("", "read-only")
        self.works("mktemp")
        self.fails("touch a", "mktemp -p /tmp")

    def test_links_lead_neither_out_nor_to_denied_files(self):
        self.policy("deny = ['Read(.env)']")
        self.put("workspace/.env")
        self.put("home/notes.txt")
        self.fails("ln -s ~ out && touch out/new", "ln -s .env soft && cat soft")
        self.fails("ln .env hard && cat hard", "ln ~/notes.txt other && echo x >> other")

    def test_deny_rules_hold_for_scripts(self):
        rules = ["Read(.env)", "Read(*.PEM)", "Read(~/.ssh/**)", "Read(./Config/*.key)", "Edit(./docs/**)"]
        self.policy(f"deny = {rules}")
        denied = [".env", "a/b/.env", "a/cert.pem", "../home/.ssh/id", "../home/.env", "Config/a.key"]
        for name in [*denied, "docs/guide.md", "Config/a.txt"]:
            self.put(f"workspace/{name}")
        self.fails(*(f"cat {name}" for name in denied), "rm .env", "chmod 600 .env", "touch docs/new")
        self.works("cat docs/guide.md Config/a.txt")

    def test_a_denied_file_with_a_name_that_is_not_utf8_is_closed_too(self):
        self.policy("deny = ['Read(*.pem)']")
        self.put(os.fsdecode(b"workspace/\xff/a.pem"))
        self.fails("cat */a.pem 2> /dev/null")

    def test_a_denied_child_and_a_writable_child_below_it(self):
        self.policy("filesystem = { deny = ['private'], write = ['private/out'] }")
        self.put("workspace/private/key")
        self.put("workspace/private/out/log")
        self.fails("cat private/key", "ls private", "touch private/new", "mv private public")
        self.works("echo x > private/out/log")
        self.assertEqual((self.workspace / "private/out/log").read_text(), "x\n")

    def test_metadata_stays_read_only_even_when_its_parent_is_renamed(self):
        for repository in (".", "vendor/lib"):
            self.outside("git", "init", "-q", repository)
        self.put("workspace/.claude/settings.json", "{}")
        self.fails("touch .git/hooks/pre-commit", "mv .git old", "touch vendor/lib/.git/x", "mv .claude old")
        self.fails("mv vendor old", "mv vendor/lib vendor/old")
        system = " ".join(f"--ro-bind-try {folder} {folder}" for folder in ("/usr", "/bin", "/lib", "/lib64"))
        nested = f'bwrap --unshare-user {system} --bind "$PWD" "$PWD"'
        self.fails(f"{nested} mv vendor old")
        self.works("git status", "touch a && mv a vendor/lib/a", f"{nested} touch vendor/b")

    def test_missing_settings_cannot_be_made_and_leave_no_trace(self):
        self.fails("mkdir -p .claude && touch .claude/settings.json", "git init -q", "rmdir .countersign")
        self.assertEqual(list(self.workspace.iterdir()), [])

    def test_one_run_ending_does_not_unguard_another(self):
        first = self.start("echo ready; until [ -e go ]; do sleep 0.05; done; mkdir -p .codex; touch .codex/x")
        first.stderr.readline()
        self.works("true")
        self.put("workspace/go")
        self.assertNotEqual(first.wait(PATIENCE), 0)
        self.assertEqual([path.name for path in self.workspace.iterdir()], ["go"])

    def test_one_entry_lets_it_commit_while_configuration_and_hooks_stay_closed(self):
        self.outside("git", "init", "-q")
        self.put("workspace/a")
        self.fails("git add a")
        self.policy("filesystem.write = ['.git']")
        self.works(f"git add a && {COMMIT} && git switch -qc topic")
        self.fails("git config core.pager cat", "touch .git/hooks/pre-commit", "mv .git/hooks .git/old")
        self.fails("echo .. > .git/commondir", "mv .git old")
        self.assertIn("change", self.outside("git", "log"))
        self.assertFalse((self.workspace / ".git/commondir").exists())

    def test_a_submodules_controls_stay_closed_whatever_its_name(self):
        self.outside("git", "init", "-q")
        self.outside("git", "init", "-q", "--bare", ".git/modules/logs")
        self.policy("filesystem.write = ['.git']")
        controls = ["config.worktree", "modules/logs/config", "modules/logs/commondir", "modules/logs/hooks/a"]
        self.fails(*(f"echo x > .git/{name}" for name in controls))

    def test_a_cache_is_the_sandboxs_own_and_lasts_for_the_workspace(self):
        real = self.put("home/.npm/entry", "trusted\n")
        self.fails("touch ~/.npm/new")
        self.policy("sandbox.toolchains = ['npm', 'cargo']")
        self.works("echo planted > ~/.npm/entry && touch ~/.cargo/registry/new", "grep planted ~/.npm/entry")
        self.fails("touch ~/.cargo/config.toml")
        self.assertEqual((real.read_text(), list((self.home / ".cargo/registry").iterdir())), ("trusted\n", []))
        self.workspace = self.put("other/.keep").parent
        self.fails("test -e ~/.npm/entry")

    def test_the_kernels_settings_are_not_writable(self):
        self.fails("test -w /proc/sys/kernel/core_pattern")

    def test_a_policy_behind_a_link_that_the_child_could_replace_stops_the_start(self):
        (self.workspace / "p.toml").symlink_to(self.put("home/real.toml", ""))
        command = [COUNTERSIGN, "mcp", "--policy", "p.toml", "--", "true"]
        done = subprocess.run(command, cwd=self.workspace, env=self.env, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 2)
        self.assertIn("symbolic link", done.stderr)

    def test_the_state_and_the_inbox_are_out_of_reach_whatever_the_entries_say(self):
        self.policy(f"filesystem.write = ['{self.root}', '{self.state}']")
        self.works("touch ~/new")
        self.assertTrue((self.state / "inbox").is_dir())
        self.fails(
            *(
                f'{command} "$COUNTERSIGN_HOME"/{name}'
                for command, name in [
                    ("ls", "inbox"),
                    ("ls", "journal"),
                    ("cat", "policy.toml"),
                    ("touch", "grants.toml"),
                ]
            )
        )
        self.fails('mv "$COUNTERSIGN_HOME" ~/old')

    def test_a_user_policy_that_does_not_exist_yet_cannot_be_made(self):
        del self.env["COUNTERSIGN_HOME"]
        self.put("workspace/.countersign/policy.toml", "sandbox_mode = 'workspace-write'\nfilesystem.write = ['~']")
        self.outside(COUNTERSIGN, "trust")
        self.works("touch ~/new")
        self.fails("mkdir -p ~/.config/countersign && touch ~/.config/countersign/policy.toml")
        self.fails("ls ~/.local/state/countersign", "mv ~/.local ~/old")

    def test_check_and_the_sandbox_agree(self):
        self.policy("deny = ['Edit(*.lock)']\nfilesystem = { deny = ['a'], write = ['a/b', '~/out'], read = ['c'] }")
        names = ["x", "x.lock", "a/x", "a/b/x", "c/x", ".git/x", ".codex/x", "../home/x", "../home/out/x"]
        for name in names:
            self.put(f"workspace/{name}")
        for name in names:
            for tool, script in (("Read", f"cat {name}"), ("Edit", f"echo x >> {name}")):
                check = [COUNTERSIGN, "check", "--json", tool, name]
                said = subprocess.run(check, cwd=self.workspace, env=self.env, capture_output=True, check=False)
                self.assertEqual(b'"decision":"deny"' not in said.stdout, self.inside(script)[0], script)

    def test_a_sandbox_of_the_childs_own_starts_and_opens_nothing(self):
        nested = "bwrap --unshare-user --bind / /"
        self.works(f"{nested} touch a")
        self.fails(f"{nested} touch ~/a")

    def test_the_childs_status_is_passed_on(self):
        self.assertEqual(self.start("exit 7").wait(PATIENCE), 7)

    def test_a_missing_program_is_named(self):
        command = [COUNTERSIGN, "mcp", "--", "no-such-server"]
        done = subprocess.run(command, cwd=self.workspace, env=self.env, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 2)
        self.assertIn("no-such-server", done.stderr)

    def test_a_rule_can_leave_its_files_readable_to_programs(self):
        self.policy("[[rule]]\ndecision = 'deny'\npattern = 'Read(.env)'\nreadable_by_programs = true")
        self.put("workspace/.env", "A=1\n")
        self.works("grep A=1 .env")
        self.fails("echo x > .env")
        self.assertTrue(self.outside(COUNTERSIGN, "check", "Bash", "cat .env").startswith("deny"))
