//! The commands with which a project is built and checked, as its files tell.

use std::path::Path;

use serde_json::Value;

use countersign_policy::policy::Toolchain;

const PYTHON: &[&str] = &["pytest", "python -m pytest", "python3 -m pytest", "ruff", "mypy", "black"];

/// A toolchain, the files that give it away, and its everyday commands.
const TOOLCHAINS: &[(&str, &[&str], &[&str])] = &[
    (
        "Rust",
        &["Cargo.toml"],
        &["cargo build", "cargo check", "cargo clippy", "cargo fmt", "cargo test", "cargo nextest run"],
    ),
    (
        "Go",
        &["go.mod", "go.work"],
        &["go build", "go fmt", "go test", "go vet", "gofmt", "golangci-lint run"],
    ),
    ("Python", &["pyproject.toml", "setup.py", "requirements.txt", "uv.lock", "poetry.lock"], PYTHON),
    ("Maven", &["pom.xml"], &["mvn compile", "mvn test"]),
    ("Gradle", &["gradlew"], &["./gradlew build", "./gradlew check", "./gradlew test"]),
    ("Ruby", &["Gemfile"], &["rspec", "rubocop"]),
    ("Elixir", &["mix.exs"], &["mix compile", "mix format", "mix test"]),
    ("Deno", &["deno.json", "deno.jsonc"], &["deno check", "deno fmt", "deno lint", "deno test"]),
    ("Swift", &["Package.swift"], &["swift build", "swift test"]),
    ("CMake", &["CMakeLists.txt"], &["cmake --build", "ctest"]),
];

/// The files that give a package manager away.
const MANAGERS: [(Toolchain, &[&str]); 13] = [
    (Toolchain::Cargo, &["Cargo.toml"]),
    (Toolchain::Go, &["go.mod", "go.work"]),
    (Toolchain::Npm, &["package.json"]),
    (Toolchain::Pnpm, &["pnpm-lock.yaml", "pnpm-workspace.yaml"]),
    (Toolchain::Yarn, &["yarn.lock"]),
    (Toolchain::Bun, &["bun.lock", "bun.lockb"]),
    (Toolchain::Deno, &["deno.json", "deno.jsonc"]),
    (Toolchain::Python, &["pyproject.toml", "setup.py", "requirements.txt", "uv.lock"]),
    (Toolchain::Poetry, &["poetry.lock"]),
    (Toolchain::Maven, &["pom.xml"]),
    (Toolchain::Gradle, &["gradlew", "build.gradle", "build.gradle.kts"]),
    (Toolchain::Bundler, &["Gemfile"]),
    (Toolchain::Mix, &["mix.exs"]),
];

/// A task whose name starts with one of these builds or checks, unless it has one of the others too.
const EVERYDAY: [&str; 10] =
    ["build", "check", "compile", "coverage", "fmt", "format", "lint", "test", "typecheck", "types"];
const OUTWARD: [&str; 8] = ["deploy", "docker", "live", "prod", "publish", "push", "release", "upload"];
/// Development dependencies, each with its program.
const NODE_TOOLS: [(&str, &str); 6] = [
    ("typescript", "tsc"),
    ("eslint", "eslint"),
    ("prettier", "prettier"),
    ("@biomejs/biome", "biome"),
    ("vitest", "vitest"),
    ("jest", "jest"),
];
const MOST_TASKS: usize = 24;

/// The package managers of the project, and of the folders at its top, where a repository keeps its several parts.
pub(super) fn package_managers(project: &Path) -> Vec<Toolchain> {
    let parts = std::fs::read_dir(project).into_iter().flatten().flatten().map(|entry| entry.path());
    let folders: Vec<_> = parts.filter(|path| path.is_dir()).chain([project.to_owned()]).collect();
    let is_there = |file: &&str| folders.iter().any(|folder| folder.join(file).is_file());
    MANAGERS
        .into_iter()
        .filter(|(_, files)| files.iter().any(is_there))
        .map(|(toolchain, _)| toolchain)
        .collect()
}

/// Each toolchain of the project, with the command patterns to allow.
pub(super) fn toolchains(project: &Path) -> Vec<(&'static str, Vec<String>)> {
    let has = |file: &&str| project.join(file).is_file();
    let read = |files: &[&str]| {
        let text =
            files.iter().copied().find(has).and_then(|file| std::fs::read_to_string(project.join(file)).ok());
        text.unwrap_or_default().trim_start_matches('\u{feff}').to_owned()
    };
    let known = TOOLCHAINS.iter().filter(|(_, files, _)| files.iter().any(has));
    let mut found: Vec<_> = known
        .map(|(name, _, commands)| (*name, commands.iter().map(|own| format!("{own} *")).collect()))
        .collect();
    let locks =
        [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn"), ("bun.lock", "bun"), ("bun.lockb", "bun")];
    let manager = locks.into_iter().find(|(lock, _)| has(lock)).map(|(_, manager)| manager);
    let package = jsonc_parser::parse_to_serde_value(&read(&["package.json"]), &Default::default());
    found.push(node(&package.unwrap_or_default(), manager));

    // Exact rules, since whatever follows a target is another target.
    let exactly = |runner: &str, text: &str| {
        let names = text.lines().filter(|line| line.contains(':') && !line.contains(":="));
        let names = names.filter_map(|line| line.trim_start_matches('@').split([':', ' ']).next());
        everyday(names).map(|name| format!("{runner} {name}")).collect()
    };
    found.push(("Make", exactly("make", &read(&["GNUmakefile", "Makefile", "makefile"]))));
    found.push(("just", exactly("just", &read(&["justfile", "Justfile", ".justfile"]))));
    let taskfile = read(&["Taskfile.yml", "Taskfile.yaml"]);
    let tasks = taskfile.lines().filter_map(|line| line.trim_end().strip_prefix("  ")?.strip_suffix(':'));
    found.push(("Task", everyday(tasks).map(|name| format!("task {name}")).collect()));
    let mise: toml::Table = read(&["mise.toml", ".mise.toml"]).parse().unwrap_or_default();
    let tasks = mise.get("tasks").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
    found.push((
        "mise",
        everyday(tasks.map(String::as_str)).map(|name| format!("mise run {name} *")).collect(),
    ));
    found.retain(|(_, rules): &(_, Vec<String>)| !rules.is_empty());
    found
}

fn node(package: &Value, by_lock_file: Option<&'static str>) -> (&'static str, Vec<String>) {
    let declared = package["packageManager"].as_str().unwrap_or_default();
    let manager = by_lock_file
        .or_else(|| ["pnpm", "yarn", "bun"].into_iter().find(|name| declared.starts_with(name)))
        .unwrap_or("npm");
    let scripts = package["scripts"].as_object().into_iter().flat_map(|scripts| scripts.keys());
    let spellings = |task| {
        let short = (manager != "npm" || task == "test").then(|| format!("{manager} {task} *"));
        short.into_iter().chain([format!("{manager} run {task} *")])
    };
    let tools = NODE_TOOLS.into_iter().filter(|(name, _)| package["devDependencies"].get(name).is_some());
    let runners = |(_, program)| {
        [format!("{program} *"), format!("{} {program} *", if manager == "bun" { "bunx" } else { "npx" })]
    };
    (
        manager,
        everyday(scripts.map(String::as_str)).flat_map(spellings).chain(tools.flat_map(runners)).collect(),
    )
}

fn everyday<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let is_everyday = |name: &&str| {
        let mut words = name.split([':', '-', '_']);
        name.chars().all(|letter| letter.is_ascii_alphanumeric() || ":-_".contains(letter))
            && words.next().is_some_and(|first| EVERYDAY.contains(&first))
            && !words.any(|word| OUTWARD.iter().any(|outward| word.starts_with(outward)))
    };
    names.filter(is_everyday).collect::<std::collections::BTreeSet<_>>().into_iter().take(MOST_TASKS)
}
