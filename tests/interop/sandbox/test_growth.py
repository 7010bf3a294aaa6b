"""Mounts that are added to a running sandbox."""

import json
import subprocess

from scene import COUNTERSIGN, PATIENCE, Scene

# An agent that runs each prompt as a script in its session's folder, and answers with how that went.
AGENT = """
import json, subprocess, sys
for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params", {})
    result = {"protocolVersion": 1, "sessionId": params.get("cwd")}
    if message.get("method") == "session/prompt":
        script = params["prompt"][0]["text"]
        done = subprocess.run(script, shell=True, cwd=params["sessionId"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        result = {"stopReason": "end_turn", "status": done.returncode, "said": done.stdout + done.stderr}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
POLICY = "mode = 'contained'\ndeny = ['Read(.env)', 'Bash(shred *)']\n"


class Growth(Scene):
    folder = None

    def open(self, *options, user=()):
        self.put("state/policy.toml", POLICY)
        command = [*user, COUNTERSIGN, "acp", *options, "--", "python3", "-c", AGENT]
        pipe = subprocess.PIPE
        self.agent = subprocess.Popen(command, cwd=self.workspace, env=self.env, stdin=pipe, stdout=pipe, text=True)
        self.addCleanup(self.close)
        self.questions, self.answer = [], "reject_once"
        self.request("initialize", protocolVersion=1)
        return self.request("session/new", cwd=str(self.workspace), mcpServers=[])

    def close(self):
        if self.agent.returncode is None:
            self.agent.communicate(timeout=PATIENCE)

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.agent.stdin, flush=True)

    def request(self, method, **params):
        self.send(id=1, method=method, params=params)
        while "method" in (message := json.loads(self.agent.stdout.readline())):
            if message["method"] == "session/request_permission":
                self.questions.append(message["params"])
                chosen = next(option for option in message["params"]["options"] if option["kind"] == self.answer)
                self.send(id=message["id"], result={"outcome": {"outcome": "selected", "optionId": chosen["optionId"]}})
        return message

    def prompt(self, script, folder=None):
        prompt = [{"type": "text", "text": script}]
        return self.request("session/prompt", sessionId=str(folder or self.workspace), prompt=prompt)["result"]

    def inside(self, script):
        result = self.prompt(script, self.folder)
        return result["status"] == 0, result["said"]

    def second_project(self, user):
        self.folder = self.put("other/.env").parent
        self.outside("git", "init", "-q", str(self.folder))
        self.open(user=user)
        self.assertNotEqual(self.prompt(f"touch {self.folder}/early")["status"], 0)
        self.assertIn("result", self.request("session/new", cwd=str(self.folder), mcpServers=[]))
        self.works("touch a && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first")
        self.fails("cat .env", "touch .git/hooks/pre-commit", "rm .git/config", "touch .claude/x", "touch ../home/x")

    def test_a_second_project(self):
        self.second_project([])

    def test_a_second_project_of_a_user_who_is_not_root(self):
        self.second_project(["unshare", "--map-user=1000", "--map-group=1000"])

    def test_the_home_folder_is_no_second_project(self):
        self.open()
        for folder in (self.home, self.root):
            self.assertIn("--workspace", self.request("session/new", cwd=str(folder), mcpServers=[])["error"]["message"])

    def test_an_edit_of_the_policy_opens_and_closes_paths(self):
        self.put("home/out/.keep")
        self.put("workspace/key.pem")
        self.open()
        self.put("state/policy.toml", POLICY.replace("Read(.env)", "Read(*.pem)") + "filesystem.write = ['~/out']")
        self.works("timeout 20 sh -c 'until touch ~/out/x; do sleep 0.05; done'")
        self.fails("cat key.pem")

    def test_a_denied_file_that_is_replaced_from_outside_is_hidden_again(self):
        self.put("workspace/.env")
        self.open()
        self.put("workspace/saved").replace(self.workspace / ".env")
        self.works("timeout 20 sh -c 'while test -s .env; do sleep 0.05; done'")

    def test_thousands_of_denied_files(self):
        for number in range(2500):
            self.put(f"workspace/node_modules/p{number}/test/.env")
            self.put(f"workspace/node_modules/p{number}/keys/id.pem")
        self.open("--deny", "Read(**/keys/*.pem)")
        self.fails("cat node_modules/*/test/.env", "cat node_modules/*/keys/id.pem", "mv node_modules/p7/keys node_modules/p7/k")
        self.works("touch node_modules/p7/keys/new")

    def test_the_picker_offers_the_mode(self):
        modes = self.open()["result"]["modes"]
        self.assertEqual(modes["currentModeId"], "contained")
        self.assertIn("contained", [mode["id"] for mode in modes["availableModes"]])

    def test_a_person_lets_one_command_out(self):
        self.open()
        script = "X=inside countersign outside 'echo \"ran$X\" | tee ~/proof; exit 3'"
        self.assertEqual(self.prompt(script)["status"], 126)
        self.assertFalse((self.home / "proof").exists())
        self.answer = "allow_once"
        self.assertEqual(self.prompt(script), {"stopReason": "end_turn", "status": 3, "said": "ran\n"})
        self.assertTrue((self.home / "proof").exists())
        self.fails("countersign outside cat .env", "countersign outside 'shred ~/proof'")
        self.assertEqual([[option["kind"] for option in own["options"]] for own in self.questions], [["allow_once", "reject_once"]] * 2)
        self.assertIn("outside the sandbox", json.dumps(self.questions[0]))
        self.close()
        self.assertIn("outside the sandbox, with status 3", self.outside(COUNTERSIGN, "audit", "show"))
        self.outside(COUNTERSIGN, "replay", "last")

    def test_the_managed_layer_can_forbid_that(self):
        self.open("--managed", str(self.put("managed.toml", "sandbox.outside = 'prohibited'")))
        self.answer = "allow_once"
        self.fails("countersign outside touch ~/proof")
        self.assertEqual(self.questions, [])
