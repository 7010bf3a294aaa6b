"""Ordinary work in git, in contained mode."""

from scene import PATIENCE, Scene


class Git(Scene):
    def setUp(self):
        super().setUp()
        self.put("home/.gitconfig", "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
        self.put("state/policy.toml", f"mode = 'contained'\nrule_sets = ['secrets']\nfilesystem.write = ['{self.root}/origin']")
        for name in ("a.txt", "app/b.txt", ".claude/commands/review.md"):
            self.put(f"workspace/{name}", "one\n")
        self.script("git init -q --bare ../origin; git init -q; git add .; git commit -qm first")
        self.script("git remote add origin ../origin; git push -q origin main")

    def script(self, text):
        return self.outside("sh", "-ec", text)

    def test_a_day_of_work(self):
        self.put("workspace/app/.env")
        self.works(
            "git switch -qc topic && echo two >> a.txt && git add -A && git commit -qm second",
            "echo three >> a.txt && git stash -q && git stash pop -q && git commit -qam third",
            "git mv a.txt app/ && git mv app/b.txt c.txt && git commit -qm moved",
            "git switch -q main && touch d && git add d && git commit -qm other && git switch -q topic && git rebase -q main",
            "git push -qu origin topic",
        )
        self.assertEqual(self.script("git status --short --branch"), "## topic...origin/topic\n?? app/.env\n")
        self.assertEqual(self.script("git ls-files").split(), [".claude/commands/review.md", "app/a.txt", "c.txt", "d"])
        self.assertFalse((self.workspace / ".git/config").is_symlink())
        self.assertFalse((self.workspace / ".git/countersign").exists())

    def test_a_linked_worktree(self):
        self.script("git worktree add -q ../linked -b topic")
        self.workspace = self.root / "linked"
        self.works("echo two >> a.txt && git commit -qam second && git push -qu origin topic")
        self.fails("touch ../workspace/a.txt", "echo 'gitdir: /tmp' > .git", "touch ../workspace/.git/hooks/pre-commit")
        self.assertEqual(self.script("git status --short --branch"), "## topic...origin/topic\n")

    def test_what_decides_which_programs_git_runs_stays_inside(self):
        self.script("git config core.hooksPath tools/hooks; git config include.path ../team.ini; touch team.ini")
        before = self.script("git config --list")
        self.works("git config core.fsmonitor ./x", "printf '[alias]\\nst = !x\\n' >> .git/config")
        self.works("git config branch.main.remote /tmp/x", "git remote set-url origin /tmp/x")
        self.fails("rm .git/config", "touch x && mv x .git/config", "mv .git/countersign .git/old")
        self.fails("touch .git/hooks/pre-commit", "touch tools/hooks/pre-commit", "echo x > team.ini")
        self.assertEqual(self.script("git config --list"), before)

    def test_git_outside_neither_waits_nor_opens_the_configuration(self):
        wait = "until git config user.note; do sleep 0.05; done"
        running = self.start(f"echo ready; {wait}; git config core.pager x; ! rm .git/config")
        running.stderr.readline()
        self.script("git config user.note seen")
        self.assertEqual(running.wait(PATIENCE), 0)
        self.assertIn("core.pager", running.stderr.read())
        self.assertNotIn("pager", self.script("git config --list"))

    def test_a_command_that_would_change_a_read_only_file_is_refused_before_it_starts(self):
        self.script("git switch -qc topic; echo two >> a.txt; git commit -qam topic; git switch -q main")
        self.script("echo two >> .claude/commands/review.md; git commit -qam review; git push -q origin main; git switch -q topic")
        commands = ["rebase main", "merge main", "checkout main", "switch -", "reset --hard main", "cherry-pick main"]
        for command in [*commands, "pull --rebase origin main", "-C app rebase origin/main"]:
            succeeded, said = self.inside(f"bash -lc 'git {command}'")
            self.assertFalse(succeeded, command)
            self.assertIn("would change .claude/commands/review.md", said)
        self.assertEqual(self.script("git status --short --branch"), "## topic\n")

    def test_a_move_out_of_a_folder_that_is_a_mount_point(self):
        self.script("git init -q app/nested; echo staged >> app/b.txt; git add app/b.txt; echo unstaged >> app/b.txt")
        self.works("git mv app/b.txt c.txt")
        self.assertEqual(self.script("git show :c.txt; git ls-files app"), "one\nstaged\n")
        self.assertEqual((self.workspace / "c.txt").read_text(), "one\nstaged\nunstaged\n")

    def test_husky_can_install_its_scripts_for_the_run(self):
        self.put("workspace/.husky/_/pre-commit", "true\n")
        self.script("git config core.hooksPath .husky/_")
        self.works("rm .husky/_/pre-commit && echo changed > .husky/_/pre-commit")
        self.fails("touch .husky/pre-commit")
        self.assertEqual((self.workspace / ".husky/_/pre-commit").read_text(), "true\n")
