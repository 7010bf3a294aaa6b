//! What each package manager needs of a sandbox: its caches and its registry.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Toolchain {
    Cargo,
    Go,
    Npm,
    Pnpm,
    Yarn,
    Bun,
    Deno,
    Python,
    Poetry,
    Maven,
    Gradle,
    Bundler,
    Mix,
}

/// A folder that a variable may move: the variable, its default below the home folder, and the path below that.
pub type CachePlace = (&'static str, &'static str, &'static str);

const fn xdg_cache(name: &'static str) -> CachePlace {
    ("XDG_CACHE_HOME", ".cache", name)
}

const NPM: CachePlace = ("npm_config_cache", ".npm", "");
const NODE_GYP: CachePlace = xdg_cache("node-gyp");
const COREPACK: CachePlace = xdg_cache("node/corepack");

impl Toolchain {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn caches(self) -> Vec<CachePlace> {
        match self {
            Self::Cargo => vec![("CARGO_HOME", ".cargo", "registry"), ("CARGO_HOME", ".cargo", "git")],
            Self::Go => vec![("GOPATH", "go", "pkg"), xdg_cache("go-build"), xdg_cache("golangci-lint")],
            Self::Npm => vec![NPM, NODE_GYP],
            Self::Pnpm => {
                let store = ("XDG_DATA_HOME", ".local/share", "pnpm/store");
                vec![NPM, NODE_GYP, COREPACK, xdg_cache("pnpm"), store]
            }
            Self::Yarn => {
                vec![NPM, NODE_GYP, COREPACK, xdg_cache("yarn"), ("YARN_GLOBAL_FOLDER", ".yarn/berry", "")]
            }
            Self::Bun => vec![("BUN_INSTALL", ".bun", "install/cache")],
            Self::Deno => vec![xdg_cache("deno")],
            Self::Python => vec![xdg_cache("pip"), xdg_cache("uv")],
            Self::Poetry => vec![xdg_cache("pypoetry")],
            Self::Maven => {
                vec![("MAVEN_USER_HOME", ".m2", "repository"), ("MAVEN_USER_HOME", ".m2", "wrapper")]
            }
            Self::Gradle => vec![("GRADLE_USER_HOME", ".gradle", "")],
            Self::Bundler => vec![("BUNDLE_USER_HOME", ".bundle", "cache")],
            Self::Mix => vec![("HEX_HOME", ".hex", "")],
        }
    }

    /// Where it downloads from. A registry's separate host for publishing is left out.
    pub fn hosts(self) -> &'static [&'static str] {
        match self {
            Self::Cargo => &["index.crates.io:443", "static.crates.io:443"],
            Self::Go => &["proxy.golang.org:443", "sum.golang.org:443"],
            Self::Npm | Self::Pnpm | Self::Bun => &["registry.npmjs.org:443", "nodejs.org:443"],
            Self::Yarn => &[
                "registry.yarnpkg.com:443",
                "repo.yarnpkg.com:443",
                "registry.npmjs.org:443",
                "nodejs.org:443",
            ],
            Self::Deno => &["jsr.io:443", "deno.land:443", "registry.npmjs.org:443"],
            Self::Python | Self::Poetry => &["pypi.org:443", "files.pythonhosted.org:443"],
            Self::Maven => &["repo.maven.apache.org:443", "repo1.maven.org:443"],
            Self::Gradle => &[
                "repo.maven.apache.org:443",
                "services.gradle.org:443",
                "plugins.gradle.org:443",
                "plugins-artifacts.gradle.org:443",
            ],
            Self::Bundler => &["rubygems.org:443", "index.rubygems.org:443"],
            Self::Mix => &["repo.hex.pm:443", "builds.hex.pm:443"],
        }
    }
}
