"""How to start each agent against the scripted model, and how it spells each action.

"argv" speaks ACP. "terminal" is the agent itself, which with "headless" and a prompt runs once and approves all by
itself. "files" are written under the scratch home.
"""

import json

PORT = 8900
URL = f"http://127.0.0.1:{PORT}"
KEY = "dummy-key"


def call(name, /, **arguments):
    return {"name": name, "input": arguments}


def streamed(name, /, **arguments):
    """Kimi passes arguments on as they arrive, so one piece would be too easy to read."""
    return {**call(name, **arguments), "in_pieces": True}


def script(function, /, **arguments):
    """Vibe's model reaches most tools from TypeScript."""
    return call("run_typescript", code=f"async function main() {{ return tools.{function}({json.dumps(arguments)}) }}")


def patch(body):
    return {"name": "apply_patch", "input": f"*** Begin Patch\n{body}\n*** End Patch\n"}


CLAUDE = {
    "argv": [".bin/claude-agent-acp"],
    "terminal": ["@anthropic-ai/claude-agent-sdk-linux-x64/claude"],
    "headless": ["--dangerously-skip-permissions", "-p"],
    "env": {
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",  # that request would take a scripted call
        "ENABLE_TOOL_SEARCH": "false",  # offer WebFetch and MCP tools up front
    },
    "meta": {"claudeCode": {"options": {"allowedTools": ["Grep", "Glob"]}}},  # or it does not offer these
    # Without this, WebFetch first asks the vendor about the host name.
    "files": {".claude/settings.json": json.dumps({"skipWebFetchPreflight": True})},
    "shell": lambda command: call("Bash", command=command, description="Run a command"),
    "read": lambda path: call("Read", file_path=path),
    "write": lambda path, text: call("Write", file_path=path, content=text),
    "edit": lambda path, old, new: call("Edit", file_path=path, old_string=old, new_string=new),
    "search": lambda path: call("Grep", pattern="found", path=path, output_mode="content"),
    "list": lambda path: call("Glob", pattern="*.txt", path=path),
    "fetch": lambda url: call("WebFetch", url=url, prompt="Summarise"),
    "mcp": lambda tool, text: call(f"mcp__notes__{tool}", text=text),
    "subagent": call("Agent", description="Tidy", prompt="Tidy up", subagent_type="general-purpose",
                     run_in_background=False),
}

CODEX = {
    "argv": [".bin/codex-acp"],
    "terminal": [".bin/codex"],
    "headless": ["exec", "--dangerously-bypass-approvals-and-sandbox"],
    "env": {"MOCK_API_KEY": KEY, "NO_BROWSER": "1"},
    "files": {".codex/config.toml": f"""\
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"

[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"

[analytics]
enabled = false

[feedback]
enabled = false

[otel]
exporter = "none"
metrics_exporter = "none"

[features]
apps = false
plugins = false
remote_plugin = false
api_key_model_discovery = false
daemon_auto_start = false
"""},
    "shell": lambda command: call("exec_command", cmd=command),
    # The model, not the agent, decides to ask: it requests to leave the sandbox.
    "risky": lambda command: call("exec_command", cmd=command, sandbox_permissions="require_escalated",
                                  justification="Run outside the sandbox?"),
    "folder_argument": "workdir",
    "read": lambda path: call("exec_command", cmd=f"cat {path}"),
    "write": lambda path, text: patch(f"*** Add File: {path}\n+{text.strip()}"),
    "edit": lambda path, old, new: patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}"),
    "mcp": lambda tool, text: {**call(tool, text=text), "namespace": "mcp__notes", "when": "exec_command"},
}

GEMINI = {
    "argv": [".bin/gemini", "--acp", "--model", "gemini-2.5-pro"],
    "terminal": [".bin/gemini", "--model", "gemini-2.5-pro"],
    "headless": ["--yolo", "--include-directories", "../home", "-p"],
    "env": {
        "GOOGLE_GEMINI_BASE_URL": URL,
        "GEMINI_API_KEY": KEY,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_TELEMETRY_ENABLED": "false",
        "METADATA_SERVER_DETECTION": "none",
    },
    "files": {".gemini/settings.json": json.dumps({
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "tools": {"useRipgrep": False},
    })},
    "shell": lambda command: call("run_shell_command", command=command, description="Run a command"),
    "read": lambda path: call("read_file", file_path=path),
    "write": lambda path, text: call("write_file", file_path=path, content=text),
    "edit": lambda path, old, new: call("replace", file_path=path, old_string=old, new_string=new,
                                        instruction="Change a word"),
    "search": lambda path: call("grep_search", pattern="found", dir_path=path),
    "list": lambda path: call("list_directory", dir_path=path),
    "folder_argument": "dir_path",
    "fetch": lambda url: call("web_fetch", prompt=f"Summarise {url}"),
    "mcp": lambda tool, text: call(f"mcp_notes_{tool}", text=text),
    "subagent": call("invoke_agent", agent_name="generalist", prompt="Tidy up"),
}

OPENCODE = {
    "argv": ["opencode-linux-x64/bin/opencode", "acp"],
    "terminal": ["opencode-linux-x64/bin/opencode"],
    "headless": ["run", "--auto"],
    "env": {
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "npm_config_offline": "true",  # it installs its plugin package at start
    },
    "files": {".config/opencode/opencode.json": json.dumps({
        "autoupdate": False,
        "share": "disabled",
        "model": "mock/mock",
        "enabled_providers": ["mock"],
        "provider": {"mock": {"npm": "@ai-sdk/openai-compatible",
                              "options": {"baseURL": f"{URL}/v1", "apiKey": KEY},
                              "models": {"mock": {"name": "mock"}}}},
    })},
    "shell": lambda command: call("bash", command=command, description="Run a command"),
    "read": lambda path: call("read", filePath=path),
    "write": lambda path, text: call("write", filePath=path, content=text),
    "edit": lambda path, old, new: call("edit", filePath=path, oldString=old, newString=new),
    "search": lambda path: call("grep", pattern="found", path=path),
    "list": lambda path: call("glob", pattern="*.txt", path=path),
    "folder_argument": "workdir",
    "fetch": lambda url: call("webfetch", url=url, format="text"),
    "mcp": lambda tool, text: call(f"notes_{tool}", text=text),
    "subagent": call("task", description="Tidy", prompt="Tidy up", subagent_type="general"),
}

QWEN = {
    "argv": [".bin/qwen", "--acp"],
    "terminal": [".bin/qwen"],
    "headless": ["--yolo", "-p"],
    "env": {
        "OPENAI_BASE_URL": f"{URL}/v1",
        "OPENAI_API_KEY": KEY,
        "OPENAI_MODEL": "mock",
        "QWEN_USAGE_STATISTICS_ENABLED": "false",
        "QWEN_TELEMETRY_ENABLED": "false",
        "QWEN_CODE_DISABLE_PRECONNECT": "1",
        "QWEN_CODE_NO_RELAUNCH": "true",
        "METADATA_SERVER_DETECTION": "none",
    },
    "files": {".qwen/settings.json": json.dumps({
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "openai"}},
        "ui": {"enableFollowupSuggestions": False},  # that request would take a scripted call
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
    })},
    "shell": lambda command: call("run_shell_command", command=command, description="Run a command"),
    "read": lambda path: call("read_file", file_path=path),
    "write": lambda path, text: call("write_file", file_path=path, content=text),
    "edit": lambda path, old, new: call("edit", file_path=path, old_string=old, new_string=new),
    "search": lambda path: call("grep_search", pattern="found", path=path),
    "list": lambda path: call("glob", pattern="*.txt", path=path),
    "folder_argument": "directory",
    "fetch": lambda url: {**call("web_fetch", url=url, prompt="Summarise"), "when": "read_file"},
    "mcp": lambda tool, text: {**call(f"mcp__notes__{tool}", text=text), "when": "read_file"},
    "subagent": call("agent", description="Tidy", prompt="Tidy up", subagent_type="general-purpose",
                     run_in_background=False),
}

GOOSE = {
    "argv": [".bin/goose", "acp"],
    "env": {
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "mock",
        "OPENAI_HOST": URL,
        "OPENAI_API_KEY": KEY,
        "GOOSE_DISABLE_KEYRING": "1",
        "GOOSE_TELEMETRY_ENABLED": "false",
    },
    "files": {".config/goose/config.yaml": "GOOSE_MODE: auto\n"},
    "shell": lambda command: call("shell", command=command),
    "read": lambda path: call("read", path=path),
    "write": lambda path, text: call("write", path=path, content=text),
    "edit": lambda path, old, new: call("edit", path=path, before=old, after=new),
    "mcp": lambda tool, text: call(f"notes__{tool}", text=text),
    "subagent": call("delegate", instructions="Tidy up"),
}

KIMI = {
    "argv": [".bin/kimi", "acp"],
    "env": {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"},
    "files": {".kimi-code/config.toml": f"""\
default_model = "mock"

[providers.mock]
type = "openai"
base_url = "{URL}/v1"
api_key = "{KEY}"

[models.mock]
provider = "mock"
model = "mock"
max_context_size = 200000
"""},
    "shell": lambda command: streamed("Bash", command=command),
    "read": lambda path: streamed("Read", path=path),
    "write": lambda path, text: streamed("Write", path=path, content=text),
    "edit": lambda path, old, new: streamed("Edit", path=path, old_string=old, new_string=new),
    "mcp": lambda tool, text: streamed(f"mcp__notes__{tool}", text=text),
    "subagent": streamed("Agent", description="Tidy", prompt="Tidy up", subagent_type="coder"),
}

VIBE = {
    "argv": ["../tools/vibe/bin/vibe-acp"],
    "env": {"MOCK_API_KEY": KEY},
    "files": {".vibe/config.toml": f"""\
active_model = "mock"
enable_telemetry = false
enable_update_checks = false

[[providers]]
name = "mock"
api_base = "{URL}/v1"
api_key_env_var = "MOCK_API_KEY"

[[models]]
name = "mock"
provider = "mock"
alias = "mock"
"""},
    "shell": lambda command: call("bash", command=command),
    "read": lambda path: call("read_file", path=path),
    "write": lambda path, text: call("write_file", path=path, content=text),
    "edit": lambda path, old, new: call("edit", file_path=path, old_string=old, new_string=new),
    "mcp": lambda tool, text: script(f"mcp_notes.{tool}", text=text),
    "subagent": script("agents.spawn", name="tidy", message="Tidy up"),
}

WITH_HOOKS = {"claude": CLAUDE, "codex": CODEX, "gemini": GEMINI, "opencode": OPENCODE, "qwen": QWEN}
ACP_ONLY = {"goose": GOOSE, "kimi": KIMI, "vibe": VIBE}
AGENTS = WITH_HOOKS | ACP_ONLY
